// ThreadSanitizer cannot see the atomics of the prebuilt Abseil, such as the
// reference count of an absl::Status.

#if defined(__SANITIZE_THREAD__)
extern "C" [[gnu::weak]] const char* __tsan_default_suppressions() {
  return "race:absl::*Status*::Unref\n";
}
#endif
