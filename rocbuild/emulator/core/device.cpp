#include "device.h"

#include <cxxabi.h>
#include <stdio.h>

#include "decode.h"

namespace {

thread_local hipError_t last_error = hipSuccess;

std::string json_string(Text text) {
  std::string result = "\"";
  for (u8 c : text)
    result += c < ' ' || c > '~' || c == '"' || c == '\\' ? format("\\u%04x", c) : std::string(1, c);
  return result + '"';
}

std::string demangled(std::string name) {
  // An older libstdc++ cannot read the codes of _Float16 and __bf16.
  for (auto [code, spelled] : {std::pair{"DF16_", "Dh"}, {"DF16b", "u6__bf16"}})
    for (size_t at; name.starts_with("_Z") && (at = name.find(code)) != Text::npos;)
      name.replace(at, 5, spelled);
  char* text =
      name.starts_with("_Z") ? abi::__cxa_demangle(name.c_str(), nullptr, nullptr, nullptr) : nullptr;
  if (text) name = text;
  free(text);
  return name;
}

std::string json_of(const Fault& fault) {
  return format(R"({"kind": "%s", "unchecked": %s, "kernel": %s, "message": %s})", fault.kind.c_str(),
                fault.unchecked ? "true" : "false", json_string(demangled(fault.kernel)).c_str(),
                json_string(fault.message).c_str());
}

const char* journal() { return getenv("ROCBUILD_EMULATOR_JOURNAL"); }

// In one write, since a server's processes share the file.
void append_to_journal(const std::string& key, const std::string& json) {
  FILE* file = fopen(journal(), "ae");
  if (!file) return;
  setvbuf(file, nullptr, _IONBF, 0);
  fputs(("{\"" + key + "\": " + json + "}\n").c_str(), file);
  fclose(file);
}

}  // namespace

void journal_launches() {
  if (journal() && !device().tallies.empty()) append_to_journal("launches", rocemu_take_launches());
}

Device::Device() {
  if (const char* arch = getenv("ROCBUILD_EMULATOR_ARCH")) choose_card(arch);
  if (const char* seed = getenv("ROCBUILD_EMULATOR_SEED")) schedule.seed = number(seed);
  if (const char* bytes = getenv("ROCBUILD_EMULATOR_MEMORY")) memory_bytes = number(bytes);
}

bool Device::choose_card(Text arch) {
  for (const Card& card : CARDS)
    if (arch.substr(0, arch.find(':')) == card.arch) return (chosen = &card);
  return false;
}

const Card& Device::card() const {
  if (!chosen) cannot_tell("emulator", "ROCBUILD_EMULATOR_ARCH does not name an emulated arch");
  return *chosen;
}

// Never destroyed, since libraries unregister their code while the process exits.
Device& device() {
  static Device& only = *new Device;
  return only;
}

hipError_t remember(hipError_t error) {
  if (error != hipSuccess) last_error = error;
  return error;
}

hipError_t record(const Fault& fault) {
  if (!device().fault) {
    device().fault = fault;
    if (journal()) append_to_journal("fault", json_of(fault));
  }
  if (fault.unchecked) return remember(hipErrorNotSupported);
  if (fault.kind == "launch") return remember(hipErrorInvalidConfiguration);
  if (fault.kind == "no-code") return remember(hipErrorNoBinaryForGpu);
  return remember(fault.kind == "memory" ? hipErrorIllegalAddress : hipErrorLaunchFailure);
}

hipError_t lacking(const std::string& name) {
  std::lock_guard held(device().lock);
  return record({"import", name + " has no stand-in", true});
}

hipError_t hipGetLastError() { return std::exchange(last_error, hipSuccess); }
hipError_t hipExtGetLastError() { return hipGetLastError(); }
hipError_t hipPeekAtLastError() { return last_error; }

int rocemu_set_arch(const char* arch) {
  std::lock_guard held(device().lock);
  return !device().choose_card(arch);
}

void rocemu_set_seed(uint64_t seed) { device().schedule.seed = seed; }
void rocemu_set_budget(uint64_t instructions) { device().schedule.budget = instructions; }

void rocemu_register(void* start, size_t bytes) {
  std::lock_guard held(device().lock);
  device().memory.add(start, bytes, true);
}

void rocemu_unregister(void* start) {
  std::lock_guard held(device().lock);
  if (!device().memory.block_at(u64(start)).allocated) device().memory.remove(start);
}

const char* rocemu_take_fault() {
  static std::string json;
  std::lock_guard held(device().lock);
  auto fault = std::exchange(device().fault, std::nullopt);
  return fault ? (json = json_of(*fault)).c_str() : nullptr;
}

const char* rocemu_take_launches() {
  static std::string json;
  std::lock_guard held(device().lock);
  json.clear();
  for (const auto& [name, tally] : std::exchange(device().tallies, {}))
    json += format(R"(%s%s: {"name": %s, "launches": %lu, "instructions": %lu})", json.empty() ? "" : ", ",
                   json_string(name).c_str(), json_string(demangled(name)).c_str(), tally.launches,
                   tally.instructions);
  json = "{" + json + "}";
  return json.c_str();
}

void rocemu_report_import(const char* name) { (void)lacking(name); }

const char* rocemu_why_unknown(const char* instruction) {
  static std::string reason;
  std::lock_guard held(device().lock);
  try {
    decode(instruction, device().card());
    return nullptr;
  } catch (const Fault& fault) {
    return (reason = fault.message).c_str();
  }
}
