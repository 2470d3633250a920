// Each check returns its line if it fails.
#include <omp.h>

#include <vector>

#define CHECK(condition) if (!(condition)) return __LINE__
#define PRAGMA(text) _Pragma(#text)
#define CHECK_LOOP(...)                                                                 \
  for (T count : {0, 1, 2, 3, 7, 1000}) {                                               \
    std::vector<int> visits(count);                                                     \
    long sum = 0, last = -1;                                                            \
    PRAGMA(omp parallel for reduction(+ : sum) lastprivate(last) schedule(__VA_ARGS__)) \
    for (T i = 3 * count; i > 0; i -= 3) {                                              \
      ++visits[i / 3 - 1];                                                              \
      sum += last = i;                                                                  \
    }                                                                                   \
    CHECK(visits == std::vector<int>(count, 1) && sum == 3L * count * (count + 1) / 2); \
    CHECK(count == 0 || last == 3);                                                     \
  }

template <typename T>
int loops() {
  CHECK_LOOP(static)
  CHECK_LOOP(static, 2)
  CHECK_LOOP(static, 5000)
  CHECK_LOOP(dynamic)
  CHECK_LOOP(dynamic, 4)
  CHECK_LOOP(guided)
  CHECK_LOOP(runtime)
  return 0;
}

extern "C" int team_size() {
  int threads = 0;
#pragma omp parallel
#pragma omp critical
  ++threads;
  return threads;
}

extern "C" int first_failure(int no) {
  if (int line = loops<int>()) return line;
  if (int line = loops<unsigned long>()) return line;

  int singles = 0, master = -1, sections = 0, inner = 0, serial = 0;
  double largest = 0;
#pragma omp parallel num_threads(4)
  {
#pragma omp single
    singles += omp_get_num_threads();
#pragma omp master
    master = omp_get_thread_num();
#pragma omp sections reduction(+ : sections)
    {
#pragma omp section
      sections += 1;
#pragma omp section
      sections += 2;
    }
#pragma omp for schedule(dynamic) reduction(max : largest)
    for (int i = 0; i < 20; ++i) {
      largest = largest > i ? largest : i;
#pragma omp parallel for schedule(dynamic)
      for (int j = 0; j < 5; ++j) {
#pragma omp atomic
        ++inner;
      }
    }
#pragma omp parallel for if (no) num_threads(2)
    for (int j = 0; j < 5; ++j) {
#pragma omp atomic
      serial += omp_get_num_threads();
    }
  }
  CHECK(singles == 4 && master == 0 && sections == 3);
  CHECK(largest == 19 && inner == 100 && serial == 20);
  return 0;
}
