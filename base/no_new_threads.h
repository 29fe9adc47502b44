// For tests: while a NoNewThreads lives, this process cannot start a thread,
// since it has no room for the stack. RLIMIT_NPROC would not bind root.

#ifndef WEFT_BASE_NO_NEW_THREADS_H_
#define WEFT_BASE_NO_NEW_THREADS_H_

#include <pthread.h>

#include <cstddef>

#include "gtest/gtest.h"

namespace weft::testing {

class NoNewThreads {
 public:
  NoNewThreads() {
    pthread_getattr_default_np(&before_);
    pthread_attr_t huge;
    pthread_attr_init(&huge);
    pthread_attr_setstacksize(&huge, size_t{1} << 60);
    EXPECT_EQ(pthread_setattr_default_np(&huge), 0);
    pthread_attr_destroy(&huge);
  }
  NoNewThreads(const NoNewThreads&) = delete;
  NoNewThreads& operator=(const NoNewThreads&) = delete;
  ~NoNewThreads() {
    pthread_setattr_default_np(&before_);
    pthread_attr_destroy(&before_);
  }

 private:
  pthread_attr_t before_ = {};
};

}  // namespace weft::testing

#endif  // WEFT_BASE_NO_NEW_THREADS_H_
