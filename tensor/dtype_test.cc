#include "weft/tensor/dtype.h"

#include "gtest/gtest.h"
#include "weft/base/testing.h"

namespace weft {
namespace {

using ::weft::testing::FailsWith;

static_assert(DTypeOf<bool>() == DType::kBool);
static_assert(DTypeOf<int8_t>() == DType::kInt8);
static_assert(DTypeOf<char>() == DType::kUint8);
static_assert(DTypeOf<std::byte>() == DType::kUint8);
static_assert(DTypeOf<int16_t>() == DType::kInt16);
static_assert(DTypeOf<uint16_t>() == DType::kUint16);
static_assert(DTypeOf<const int32_t>() == DType::kInt32);
static_assert(DTypeOf<uint32_t>() == DType::kUint32);
static_assert(DTypeOf<int64_t>() == DType::kInt64);
static_assert(DTypeOf<decltype(0LL)>() == DType::kInt64);
static_assert(DTypeOf<size_t>() == DType::kUint64);
static_assert(DTypeOf<Float16>() == DType::kFloat16);
static_assert(DTypeOf<BFloat16>() == DType::kBFloat16);
static_assert(DTypeOf<float>() == DType::kFloat32);
static_assert(DTypeOf<double>() == DType::kFloat64);

TEST(DTypeTest, KeepsWireValuesNamesAndSizes) {
  const struct {
    DType dtype;
    std::string_view name;
    size_t size;
  } table[] = {
      {DType::kBool, "bool", 1},
      {DType::kInt8, "int8", 1},
      {DType::kUint8, "uint8", 1},
      {DType::kInt32, "int32", 4},
      {DType::kUint32, "uint32", 4},
      {DType::kInt64, "int64", 8},
      {DType::kUint64, "uint64", 8},
      {DType::kFloat16, "float16", 2},
      {DType::kBFloat16, "bfloat16", 2},
      {DType::kFloat32, "float32", 4},
      {DType::kFloat64, "float64", 8},
      {DType::kInt16, "int16", 2},
      {DType::kUint16, "uint16", 2},
      {DType::kFloat8E4M3Fn, "float8_e4m3fn", 1},
      {DType::kFloat8E4M3Fnuz, "float8_e4m3fnuz", 1},
      {DType::kFloat8E5M2, "float8_e5m2", 1},
      {DType::kFloat8E5M2Fnuz, "float8_e5m2fnuz", 1},
      {DType::kFloat8E5M3Fnu, "float8_e5m3fnu", 1},
      {DType::kFloat8E8M0Fnu, "float8_e8m0fnu", 1},
      {DType::kFloat4E2M1FnX2, "float4_e2m1fn_x2", 1},
  };
  int wire_value = 0;
  for (const auto& [dtype, name, size] : table) {
    SCOPED_TRACE(name);
    EXPECT_EQ(static_cast<int>(dtype), wire_value++);
    EXPECT_EQ(Name(dtype), name);
    EXPECT_EQ(SizeOf(dtype), size);
    EXPECT_EQ(IsFloating(dtype), name.find("float") != name.npos);
    EXPECT_EQ(IsFloat8(dtype), name.starts_with("float8"));
    EXPECT_EQ(ParseDType(name).value(), dtype);
  }
  EXPECT_EQ(Name(static_cast<DType>(wire_value)), "unknown");
}

TEST(DTypeTest, ParsesWhatPeopleType) {
  EXPECT_EQ(ParseDType(" BFloat16 ").value(), DType::kBFloat16);
  EXPECT_EQ(ParseDType("bf16").value(), DType::kBFloat16);
  EXPECT_EQ(ParseDType("half").value(), DType::kFloat16);
  EXPECT_EQ(ParseDType("FP16").value(), DType::kFloat16);
  EXPECT_EQ(ParseDType("float").value(), DType::kFloat32);
  EXPECT_EQ(ParseDType("double").value(), DType::kFloat64);
  EXPECT_EQ(ParseDType("int").value(), DType::kInt32);
  EXPECT_EQ(ParseDType("short").value(), DType::kInt16);
  for (const char* text : {"", "float8", "unknown"}) {
    EXPECT_THAT(ParseDType(text), FailsWith(absl::StatusCode::kInvalidArgument,
                                            "use one of bool, int8"));
  }
}

}  // namespace
}  // namespace weft
