// hipify translates only some of cub's names and headers.
#pragma once
#ifdef __HIPCC__
#include <hipcub/hipcub.hpp>

namespace cub = hipcub;
#endif
