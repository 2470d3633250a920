// clang's offload bundles. HIP is handed an address and no size, so only the headers say where one ends.
#include <dlfcn.h>
#include <elf.h>
#include <string.h>

#include "code.h"
#include "fault.h"

namespace {

constexpr Text PLAIN = "__CLANG_OFFLOAD_BUNDLE__", COMPRESSED = "CCOB";

bool begins(const char* image, Text magic) { return !strncmp(image, magic.data(), magic.size()); }

template <class T> T read_at(const char* at) {
  T value;
  memcpy(&value, at, sizeof value);
  return value;
}

template <class F> F* from_llvm(const char* library, const char* name) {
  void* handle = dlopen(llvm_file(library).c_str(), RTLD_NOW | RTLD_LOCAL);
  void* function = handle ? dlsym(handle, name) : nullptr;
  if (!function) cannot_tell("emulator", format("%s cannot be loaded", library));
  return reinterpret_cast<F*>(function);
}

std::string expand(const char* image) {
  u16 version = read_at<u16>(image + 4), method = read_at<u16>(image + 6);
  if (version < 1 || version > 3 || method > 1)
    cannot_tell("emulator",
                format("a compressed bundle has the unknown version %u or method %u", version, method));
  // Version 2 added the total size, and version 3 widened both sizes.
  u64 size = version == 3 ? read_at<u64>(image + 16) : read_at<u32>(image + 4 + 4 * version);
  const char* stream = image + (version == 1 ? 20 : version == 2 ? 24 : 32);
  // Both formats mark their own end.
  constexpr u64 any_length = 1u << 31;
  std::string expanded(size, 0);
  u64 written = size;
  if (method == 0) {
    auto* inflate = from_llvm<int(char*, u64*, const char*, u64)>("lib/libz.so.1", "uncompress");
    if (inflate(expanded.data(), &written, stream, any_length)) written = 0;
  } else {
    auto* measure = from_llvm<u64(const char*, u64)>("lib/libzstd.so.1", "ZSTD_findFrameCompressedSize");
    auto* inflate = from_llvm<u64(char*, u64, const char*, u64)>("lib/libzstd.so.1", "ZSTD_decompress");
    u64 length = measure(stream, any_length);
    written = length < any_length ? inflate(expanded.data(), size, stream, length) : 0;
  }
  if (written != size) fail("no-code", "the compressed GPU code is damaged");
  return expanded;
}

// How well an entry such as `hipv4-amdgcn-amd-amdhsa--gfx906:xnack-` suits the card. Zero is not at all.
int suitability(Text id, const Card& card) {
  Text target = id.substr(lesser(id.find("gfx"), id.size())), processor = target.substr(0, target.find(':'));
  int fit = processor == card.arch ? 4 : !processor.empty() && processor == card.generic_target ? 2 : 0;
  return fit ? fit - contains(target, "xnack+") : 0;
}

std::string choose(const char* image, const Card& card) {
  const char* entry = image + PLAIN.size() + 8;
  Text best;
  int best_fit = 0;
  for (u64 left = read_at<u64>(entry - 8); left; left--) {
    Text id(entry + 24, read_at<u64>(entry + 16));
    if (int fit = suitability(id, card); fit > greater(best_fit, 0))
      best = {image + read_at<u64>(entry), read_at<u64>(entry + 8)}, best_fit = fit;
    if (contains(id, "amdgcnspirv") && !best_fit) best_fit = -1;
    entry = id.end();
  }
  if (best_fit < 0) cannot_tell("emulator", "SPIR-V is not emulated");
  if (best.empty()) fail("no-code", format("there is no GPU code for %s", card.arch));
  return std::string(best);
}

}  // namespace

std::string unbundle(const void* start, const Card& card) {
  auto* image = static_cast<const char*>(start);
  if (begins(image, COMPRESSED)) return unbundle(expand(image).data(), card);
  if (begins(image, PLAIN)) return choose(image, card);
  if (!begins(image, ELFMAG))
    cannot_tell("emulator", "the GPU code is neither a code object nor an offload bundle");
  auto header = read_at<Elf64_Ehdr>(image);
  return {image, header.e_shoff + header.e_shnum * sizeof(Elf64_Shdr)};
}
