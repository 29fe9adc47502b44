// The extension must share PyTorch's libstdc++, since exceptions and streams
// pass between them. That is the host's, and may be GCC 12's, which lacks these
// three things that GCC 14 refers to by itself.

#include <cxxabi.h>

#include <cstddef>
#include <exception>
#include <string>

#if _GLIBCXX_RELEASE >= 13
// The part of std::string::replace that is not inlined.
template void std::string::_M_replace_cold(char*, size_t, const char*, size_t,
                                           size_t);
#endif

// <iostream> names this only to keep out an older library, which would not
// construct std::cout. PyTorch's own libraries have done that by now.
extern "C" void IosBaseLibraryInit() asm("_ZSt21ios_base_library_initv");
extern "C" void IosBaseLibraryInit() {}

// For an exception that leaves a noexcept function.
extern "C" [[noreturn]] void __cxa_call_terminate(void* exception) noexcept {
  if (exception != nullptr) abi::__cxa_begin_catch(exception);
  std::terminate();
}
