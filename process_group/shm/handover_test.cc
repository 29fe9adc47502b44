#include "weft/process_group/shm/handover.h"

#include <sys/socket.h>
#include <sys/stat.h>

#include <cerrno>
#include <cstring>
#include <vector>

#include "weft/base/file_descriptor.h"
#include "weft/base/testing.h"
#include "weft/testing/harness/resources.h"
#include "weft/testing/harness/test_ranks.h"

namespace weft::shm {
namespace {

// Returns whether the kernel took the descriptor, or else sets errno.
bool Send(int socket, int descriptor) {
  char byte = 0;
  iovec data = {&byte, 1};
  alignas(cmsghdr) char control[CMSG_SPACE(sizeof(int))] = {};
  msghdr header = {.msg_iov = &data,
                   .msg_iovlen = 1,
                   .msg_control = control,
                   .msg_controllen = sizeof(control)};
  cmsghdr* rights = CMSG_FIRSTHDR(&header);
  *rights = {.cmsg_len = CMSG_LEN(sizeof(int)),
             .cmsg_level = SOL_SOCKET,
             .cmsg_type = SCM_RIGHTS};
  std::memcpy(CMSG_DATA(rights), &descriptor, sizeof(int));
  return sendmsg(socket, &header, MSG_DONTWAIT) == 1;
}

// As when thousands of one user's ranks start on one kernel.
TEST(HandoverTest, SharesAFileWhileManyDescriptorsAreOnTheirWay) {
  int ends[2];
  ASSERT_EQ(socketpair(AF_UNIX, SOCK_STREAM, 0, ends), 0);
  const FileDescriptor sender(ends[0]);
  const FileDescriptor receiver(ends[1]);
  for (int i = 0; i < 65; ++i) ASSERT_TRUE(Send(sender.get(), STDERR_FILENO));
  const testing::DescriptorLimit limit(64);
  if (Send(sender.get(), STDERR_FILENO)) {
    GTEST_SKIP() << "a privileged process has no such limit";
  }
  ASSERT_EQ(errno, ETOOMANYREFS);

  std::vector<ino_t> files(3);
  testing::RunRanks(3, [&](const Rendezvous& rendezvous) {
    ASSERT_OK_AND_ASSIGN(const SharedFile shared,
                         ShareFile(rendezvous, 4096, ""));
    struct stat status = {};
    ASSERT_EQ(fstat(shared.file.get(), &status), 0);
    EXPECT_EQ(status.st_size, 4096);
    files[rendezvous.rank()] = status.st_ino;
  });
  EXPECT_THAT(files, ::testing::Each(files[0]));
}

}  // namespace
}  // namespace weft::shm
