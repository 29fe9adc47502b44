// Holds the client to the bytes of PyTorch's protocol, with a scripted server.

#include "weft/store/torch_store.h"

#include <future>
#include <memory>
#include <string>
#include <vector>

#include "absl/strings/escaping.h"
#include "weft/base/testing.h"
#include "weft/net/test_sockets.h"

namespace weft {
namespace {

using ::absl::StatusCode;
using ::weft::testing::FailsWith;
using ::weft::testing::kTestTimeout;
using ::weft::testing::TestDeadline;

// What the server expects, and what it then sends, both in hexadecimal.
struct Step {
  std::string request;
  std::string reply;
};

const Step kHandshake = {"00cef7853c0d77656674", "77656674"};
const std::string kKey = "02000000000000002f6b";  // "/k"
const std::string kCheck = "050100000000000000" + kKey;
const Step kFetch = {"03" + kKey, "02000000000000006869"};  // "hi"

class TorchStoreTest : public ::testing::Test {
 protected:
  // The server hangs up at the end of its script.
  absl::StatusOr<std::unique_ptr<TorchStore>> Play(
      const std::vector<Step>& script) {
    server_ = std::async(std::launch::async, [this, script] {
      ASSERT_OK_AND_ASSIGN(const net::Socket client,
                           testing::AwaitClient(listener_));
      for (const Step& step : script) {
        std::string bytes(step.request.size() / 2, '\0');
        ASSERT_OK(client.ReadAll(absl::MakeSpan(bytes), TestDeadline()));
        ASSERT_EQ(absl::BytesToHexString(bytes), step.request);
        ASSERT_TRUE(absl::HexStringToBytes(step.reply, &bytes));
        ASSERT_OK(client.WriteAll(bytes, TestDeadline()));
      }
    });
    return TorchStore::Connect(listener_.local_endpoint(), kTestTimeout);
  }

  const net::Socket listener_ = testing::ListenOnLoopback();
  std::future<void> server_;
};

TEST_F(TorchStoreTest, SetsFindsAndAdds) {
  ASSERT_OK_AND_ASSIGN(
      const auto store,
      Play({kHandshake,
            {"01" + kKey + "02000000000000006869" + "0d77656674", "77656674"},
            {kCheck, "00"},
            kFetch,
            {"04" + kKey + "feffffffffffffff", "0500000000000000"}}));
  EXPECT_OK(store->Set("k", "hi"));
  EXPECT_EQ(store->Find("k").value(), "hi");
  EXPECT_EQ(store->Add("k", -2).value_or(0), 5);
}

TEST_F(TorchStoreTest, TellsAMissingKeyFromAnEmptyValue) {
  ASSERT_OK_AND_ASSIGN(const auto store,
                       Play({kHandshake,
                             {kCheck, "01"},
                             {kCheck, "00"},
                             {kFetch.request, "0000000000000000"}}));
  EXPECT_EQ(store->Find("k").value(), std::nullopt);
  EXPECT_EQ(store->Find("k").value(), "");
}

TEST_F(TorchStoreTest, ASetThatIsNotConfirmedFails) {
  ASSERT_OK_AND_ASSIGN(
      const auto store,
      Play(
          {kHandshake, {"01" + kKey + "0000000000000000" + "0d77656674", ""}}));
  const auto lost = FailsWith(StatusCode::kUnavailable,
                              listener_.local_endpoint().ToString());
  EXPECT_THAT(store->Set("k", ""), lost);
  EXPECT_THAT(store->Add("k", 1), lost);
}

TEST_F(TorchStoreTest, RefusesSizesOverTheLimits) {
  ASSERT_OK_AND_ASSIGN(
      const auto store,
      Play({kHandshake, {kCheck, "00"}, {kFetch.request, "ffffffffffffff7f"}}));
  EXPECT_THAT(store->Set(std::string(8192, 'k'), ""),
              FailsWith(StatusCode::kResourceExhausted, "8191"));
  EXPECT_THAT(store->Find("k"),
              FailsWith(StatusCode::kFailedPrecondition, "not a TCPStore"));
}

TEST_F(TorchStoreTest, RefusesAnotherProtocol) {
  EXPECT_THAT(Play({{kHandshake.request, "48545450"}}),
              FailsWith(StatusCode::kFailedPrecondition, "MASTER_PORT"));
}

}  // namespace
}  // namespace weft
