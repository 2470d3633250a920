#include "fault.h"

#include <stdarg.h>
#include <stdio.h>

std::string format(const char* pattern, ...) {
  va_list arguments;
  va_start(arguments, pattern);
  char* text = nullptr;
  std::string result = vasprintf(&text, pattern, arguments) < 0 ? pattern : text;
  va_end(arguments);
  free(text);
  return result;
}

void fail(const char* kind, const std::string& message) { throw Fault{kind, message, false}; }
void cannot_tell(const char* kind, const std::string& message) { throw Fault{kind, message, true}; }
void unknown(const char* what) { cannot_tell("instruction", format("%s is not emulated", what)); }
