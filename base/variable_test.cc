#include "weft/base/variable.h"

#include "gtest/gtest.h"

namespace weft {
namespace {

TEST(TrimVariable, DropsSpacesAndPairsOfQuotes) {
  for (const char* text :
       {"a b", " a b\r\n", "\"a b\"", " ' a b ' ", "'\"a b\"'"}) {
    EXPECT_EQ(TrimVariable(text), "a b") << text;
  }
  EXPECT_EQ(TrimVariable("\"\""), "");
  EXPECT_EQ(TrimVariable(nullptr), "");
}

TEST(TrimVariable, KeepsOtherQuotes) {
  for (const char* text : {"\"", "\"a", "it's", "'a\"", "a\"b\""}) {
    EXPECT_EQ(TrimVariable(text), text);
  }
}

}  // namespace
}  // namespace weft
