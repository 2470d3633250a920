int answer(void) { return ANSWER; }

#ifdef __AVX2__
int with_avx2(void) { return 1; }
#endif
