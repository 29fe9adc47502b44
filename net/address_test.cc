// Endpoints, addresses and tokens. No name here needs a name server.

#include "weft/net/address.h"

#include <string>
#include <utility>

#include "weft/base/testing.h"
#include "weft/net/endpoint.h"
#include "weft/net/token.h"

namespace weft {
namespace {

using ::weft::testing::FailsWith;
constexpr auto kInvalid = absl::StatusCode::kInvalidArgument;

TEST(Endpoint, ParsesAndPrints) {
  ASSERT_OK_AND_ASSIGN(const Endpoint v6, Endpoint::Parse("[FD00::7]:80"));
  EXPECT_EQ(v6, (Endpoint{.host = "fd00::7", .port = 80}));
  for (const auto& [text, printed] :
       {std::pair{" Node-A.example:29500\r\n", "node-a.example:29500"},
        {"10.0.0.7:0", "10.0.0.7:0"},
        {"tcp://node-a:80", "node-a:80"},
        {"TCP://[::1]:80/", "[::1]:80"},
        {"[::1]:65535", "[::1]:65535"},
        {"[FE80::1%enP1s0]:080", "[fe80::1%enP1s0]:80"}}) {
    ASSERT_OK_AND_ASSIGN(const Endpoint endpoint, Endpoint::Parse(text));
    EXPECT_EQ(endpoint.ToString(), printed);
  }
}

TEST(Endpoint, SaysWhatIsWrong) {
  for (const auto& [text, reason] : {std::pair{"", "no port"},
                                     {"node-a", "no port"},
                                     {"[::1]", "no port"},
                                     {":80", "no host"},
                                     {"[]:80", "no host"},
                                     {"::1:80", "brackets"},
                                     {"[::1:80", "brackets"},
                                     {"udp://a:80", "scheme"},
                                     {"tcp://a", "no port"},
                                     {"a b:80", "neither a name"},
                                     {"a:", "0 to 65535"},
                                     {"a:+1", "0 to 65535"},
                                     {"a:65536", "0 to 65535"},
                                     {"a:4294967376", "0 to 65535"}}) {
    EXPECT_THAT(Endpoint::Parse(text), FailsWith(kInvalid, reason)) << text;
  }
}

TEST(LocalAddress, TakesAnInterfaceAnAddressOrAName) {
  for (const char* spec : {"lo", " LO\n", "127.0.0.1", "localhost"}) {
    EXPECT_EQ(LocalAddress(spec).value_or(""), "127.0.0.1") << spec;
  }
  EXPECT_EQ(LocalAddress("127.0.1.1").value_or(""), "127.0.1.1");
  EXPECT_EQ(LocalAddress("127.0.0.1", /*prefer_ipv6=*/true).value_or(""),
            "127.0.0.1");
}

TEST(LocalAddress, TakesTheFirstOfAListThatThisHostHas) {
  EXPECT_EQ(LocalAddress("lo,127.0.0.2").value_or(""), "127.0.0.1");
  EXPECT_EQ(LocalAddress("203.0.113.77, 127.0.0.2 ,lo,").value_or(""),
            "127.0.0.2");
  EXPECT_THAT(LocalAddress("203.0.113.77,203.0.113.78"),
              FailsWith(kInvalid, "lo (127.0.0.1)"));
}

TEST(LocalAddress, TakesIpv6) {
  if (!LocalAddressToward("::1").ok()) GTEST_SKIP() << "no IPv6 on loopback";
  EXPECT_EQ(LocalAddress("lo", /*prefer_ipv6=*/true).value_or(""), "::1");
  EXPECT_EQ(LocalAddress("[0:0::1]").value_or(""), "::1");
}

TEST(LocalAddress, ListsTheInterfacesWhenItRefuses) {
  for (const char* spec : {"0.0.0.0", "203.0.113.77"}) {
    EXPECT_THAT(LocalAddress(spec), FailsWith(kInvalid, "lo (127.0.0.1)"));
  }
}

TEST(LocalAddressToward, GivesTheSourceOfTheRoute) {
  EXPECT_EQ(LocalAddressToward("127.0.0.9").value_or(""), "127.0.0.1");
}

TEST(ExternalAddress, IsLocalAndNotLoopback) {
  const absl::StatusOr<std::string> address = ExternalAddress();
  if (!address.ok()) {
    EXPECT_THAT(address, FailsWith(absl::StatusCode::kNotFound, "lo ("));
    return;
  }
  EXPECT_FALSE(IsLoopback(*address));
  EXPECT_EQ(LocalAddress(*address), address);
}

TEST(Address, IsClassified) {
  for (const char* text :
       {"127.0.0.1", "127.9.8.7", "::1", "::ffff:127.0.0.1"}) {
    EXPECT_TRUE(IsLoopback(text)) << text;
  }
  for (const char* text :
       {"", "0.0.0.0", "::", "10.0.0.127", "::ffff:10.0.0.1", "127.example"}) {
    EXPECT_FALSE(IsLoopback(text)) << text;
  }
  EXPECT_TRUE(IsIpv6("fd00::7"));
  EXPECT_TRUE(IsIpv6("fe80::1%eth0"));
  EXPECT_FALSE(IsIpv6("10.0.0.7"));
  EXPECT_FALSE(IsIpv6("node-a:80"));
}

TEST(Token, IsFreshAndMatchesOnlyItself) {
  ASSERT_OK_AND_ASSIGN(const std::string token, NewToken());
  EXPECT_THAT(token, ::testing::MatchesRegex("[0-9a-f]{32}"));
  EXPECT_NE(NewToken().value_or(token), token);
  EXPECT_TRUE(TokensMatch(token, std::string(token)));
  EXPECT_FALSE(TokensMatch(token, token + "0"));
  EXPECT_FALSE(TokensMatch("", token));
  for (size_t i = 0; i < token.size(); ++i) {
    std::string other = token;
    other[i] = 'x';
    EXPECT_FALSE(TokensMatch(token, other)) << i;
  }
}

}  // namespace
}  // namespace weft
