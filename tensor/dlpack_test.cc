#include "weft/tensor/dlpack.h"

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <random>
#include <tuple>
#include <utility>
#include <vector>

#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "weft/base/testing.h"
#include "weft/tensor/cnrt/device.h"
#include "weft/tensor/hip/device.h"
#include "weft/testing/fakes/gpu.h"

namespace weft {
namespace {

using ::testing::ElementsAre;
using ::weft::testing::FailsWith;
namespace fake = ::weft::testing::fake;

auto IsRefused(const char* reason) {
  return FailsWith(absl::StatusCode::kInvalidArgument, reason);
}

// Another framework's int32[2, 3], which starts two elements into its memory.
template <typename Managed>
struct Foreign {
  Foreign() {
    managed.dl_tensor = {.data = values,
                         .device = {kDLCPU, 0},
                         .ndim = 2,
                         .dtype = {kDLInt, 32, 1},
                         .shape = shape,
                         .strides = strides,
                         .byte_offset = 8};
    managed.manager_ctx = &deletions;
    managed.deleter = [](Managed* self) {
      ++*static_cast<int*>(self->manager_ctx);
    };
    if constexpr (requires { managed.version; }) managed.version = {1, 0};
  }

  int32_t values[8] = {0, 1, 2, 3, 4, 5, 6, 7};
  int64_t shape[2] = {2, 3};
  int64_t strides[2] = {3, 1};
  int deletions = 0;
  // NOLINTNEXTLINE(bugprone-invalid-enum-default-initialization): set above.
  Managed managed = {};
};

template <typename Managed>
class ImportTest : public ::testing::Test {};
using Structs = ::testing::Types<DLManagedTensorVersioned, DLManagedTensor>;
TYPED_TEST_SUITE(ImportTest, Structs);

TYPED_TEST(ImportTest, SharesTheMemoryUntilTheLastSliceIsGone) {
  Foreign<TypeParam> foreign;
  std::optional<Tensor> slice;
  {
    ASSERT_OK_AND_ASSIGN(const Tensor tensor, FromDLPack(&foreign.managed));
    EXPECT_EQ(tensor.ToString(), "int32[2, 3]");
    EXPECT_EQ(tensor.data(), &foreign.values[2]);
    slice = tensor.Slice(4, 2).value();
  }
  EXPECT_THAT(slice->AsSpan<int32_t>().value(), ElementsAre(6, 7));
  EXPECT_EQ(foreign.deletions, 0);
  slice.reset();
  EXPECT_EQ(foreign.deletions, 1);
}

TYPED_TEST(ImportTest, TakesWhatAProducerMayLeaveOut) {
  Foreign<TypeParam> foreign;
  DLTensor& source = foreign.managed.dl_tensor;
  foreign.managed.deleter = nullptr;
  source.strides = nullptr;
  source.device.device_type = kDLCUDAHost;
  EXPECT_EQ(FromDLPack(&foreign.managed).value().ToString(), "int32[2, 3]");

  source.ndim = 0;
  source.shape = nullptr;
  EXPECT_EQ(FromDLPack(&foreign.managed).value().numel(), 1);

  source.ndim = 2;
  source.shape = foreign.shape;
  foreign.shape[1] = 0;
  source.data = nullptr;
  EXPECT_EQ(FromDLPack(&foreign.managed).value().data(), nullptr);
}

TYPED_TEST(ImportTest, ARefusalReleasesTheTensor) {
  const struct {
    std::function<void(DLTensor&)> spoil;
    const char* reason;
  } cases[] = {
      {[](DLTensor& t) { t.strides[0] = 4; }, "not contiguous"},
      {[](DLTensor& t) { t.strides[1] = -1; }, "not contiguous"},
      {[](DLTensor& t) { t.shape[0] = -2; }, "negative extent"},
      {[](DLTensor& t) { t.shape = nullptr; }, "without a shape"},
      {[](DLTensor& t) { t.ndim = -1; }, "-1 dimensions"},
      {[](DLTensor& t) { t.data = nullptr; }, "null pointer"},
      {[](DLTensor& t) { t.dtype.bits = 24; }, "type code 0, 24 bits"},
      {[](DLTensor& t) { t.dtype.lanes = 4; }, "4 lanes"},
      {[](DLTensor& t) { t.dtype = {kDLFloat4_e2m1fn, 4, 1}; },
       "4 bits and 1 lanes"},
      {[](DLTensor& t) { t.dtype.code = kDLComplex; }, "type code 5"},
      {[](DLTensor& t) { t.device.device_type = kDLCUDA; }, "cuda::GetDevice"},
  };
  for (const auto& [spoil, reason] : cases) {
    Foreign<TypeParam> foreign;
    spoil(foreign.managed.dl_tensor);
    EXPECT_THAT(FromDLPack(&foreign.managed), IsRefused(reason));
    EXPECT_EQ(foreign.deletions, 1) << reason;
  }
  EXPECT_THAT(FromDLPack(static_cast<TypeParam*>(nullptr)), IsRefused("null"));
}

TEST(DLPackTest, OnlyTheMajorVersionMustMatch) {
  Foreign<DLManagedTensorVersioned> foreign;
  foreign.managed.version = {1, 99};
  EXPECT_OK(FromDLPack(&foreign.managed));
  foreign.managed.version = {2, 0};
  EXPECT_THAT(FromDLPack(&foreign.managed), IsRefused("version 2.0"));
  EXPECT_EQ(foreign.deletions, 2);
}

TEST(DLPackTest, ReadOnlyIsKeptOrRefused) {
  Foreign<DLManagedTensorVersioned> foreign;
  foreign.managed.flags = DLPACK_FLAG_BITMASK_IS_COPIED;
  EXPECT_FALSE(FromDLPack(&foreign.managed).value().read_only());
  foreign.managed.flags = DLPACK_FLAG_BITMASK_READ_ONLY;
  ASSERT_OK_AND_ASSIGN(const Tensor tensor, FromDLPack(&foreign.managed));
  EXPECT_TRUE(tensor.read_only());

  DLManagedTensorVersioned* const exported = ToDLPack(tensor);
  EXPECT_EQ(exported->flags, DLPACK_FLAG_BITMASK_READ_ONLY);
  exported->deleter(exported);
  EXPECT_THAT(ToLegacyDLPack(tensor), IsRefused("read-only"));
}

TEST(DLPackTest, AnExportDescribesTheTensorAndKeepsItAlive) {
  auto memory = std::make_shared<std::vector<double>>(24);
  const std::weak_ptr<void> alive = memory;
  double* const data = memory->data();
  DLManagedTensorVersioned* const exported =
      ToDLPack(Tensor::Wrap(data, DType::kFloat64, {2, 3, 4},
                            {.owner = std::move(memory)})
                   .value());
  const DLTensor& tensor = exported->dl_tensor;
  EXPECT_EQ(exported->version.major, 1u);
  EXPECT_EQ(exported->flags, 0u);
  EXPECT_EQ(tensor.data, data);
  EXPECT_EQ(tensor.byte_offset, 0u);
  EXPECT_EQ(tensor.device.device_type, kDLCPU);
  EXPECT_THAT(absl::MakeSpan(tensor.shape, tensor.ndim), ElementsAre(2, 3, 4));
  EXPECT_THAT(absl::MakeSpan(tensor.strides, 3), ElementsAre(12, 4, 1));
  EXPECT_FALSE(alive.expired());
  exported->deleter(exported);
  EXPECT_TRUE(alive.expired());
}

TEST(DLPackTest, EachDTypeHasItsCode) {
  const std::tuple<DType, int, int> cases[] = {
      {DType::kBool, kDLBool, 8},
      {DType::kInt8, kDLInt, 8},
      {DType::kUint8, kDLUInt, 8},
      {DType::kInt32, kDLInt, 32},
      {DType::kUint32, kDLUInt, 32},
      {DType::kInt64, kDLInt, 64},
      {DType::kUint64, kDLUInt, 64},
      {DType::kFloat16, kDLFloat, 16},
      {DType::kBFloat16, kDLBfloat, 16},
      {DType::kFloat32, kDLFloat, 32},
      {DType::kFloat64, kDLFloat, 64},
      {DType::kInt16, kDLInt, 16},
      {DType::kUint16, kDLUInt, 16},
      {DType::kFloat8E4M3Fn, kDLFloat8_e4m3fn, 8},
      {DType::kFloat8E4M3Fnuz, kDLFloat8_e4m3fnuz, 8},
      {DType::kFloat8E5M2, kDLFloat8_e5m2, 8},
      {DType::kFloat8E5M2Fnuz, kDLFloat8_e5m2fnuz, 8},
      {DType::kFloat8E5M3Fnu, kDLOpaqueHandle, 8},
      {DType::kFloat8E8M0Fnu, kDLFloat8_e8m0fnu, 8},
      {DType::kFloat4E2M1FnX2, kDLFloat4_e2m1fn, 4},
  };
  for (const auto& [dtype, code, bits] : cases) {
    ASSERT_OK_AND_ASSIGN(DLManagedTensor* const exported,
                         ToLegacyDLPack(Tensor::Empty(dtype, {1}).value()));
    EXPECT_EQ(exported->dl_tensor.dtype.code, code) << Name(dtype);
    EXPECT_EQ(exported->dl_tensor.dtype.bits, bits) << Name(dtype);
    EXPECT_EQ(exported->dl_tensor.dtype.lanes, bits == 4 ? 2 : 1)
        << Name(dtype);
    EXPECT_EQ(FromDLPack(exported).value().dtype(), dtype);
  }
}

TEST(DLPackTest, AnyShapeSurvivesARoundTrip) {
  std::mt19937 random(3);
  for (int trial = 0; trial < 300; ++trial) {
    std::vector<int64_t> shape(random() % (Tensor::kMaxDimensions + 1));
    for (int64_t& extent : shape) extent = random() % 4;
    const Tensor tensor =
        Tensor::Empty(kAllDTypes[random() % kAllDTypes.size()], shape).value();
    ASSERT_OK_AND_ASSIGN(const Tensor back, FromDLPack(ToDLPack(tensor)));
    EXPECT_EQ(back.ToString(), tensor.ToString());
    EXPECT_EQ(back.data(), tensor.data());
  }
}

TEST(DLPackTest, AnAcceleratorIsFoundByItsIndexAndChecked) {
  Device& cuda = fake::Gpu(3);
  Device& amd = *hip::Devices().Get(3).value();
  Device& other = *cnrt::Devices().Get(3).value();
  const auto only = [](Device& device) {
    return [&device](int index) -> absl::StatusOr<Device*> {
      EXPECT_EQ(index, 3);
      return &device;
    };
  };
  for (const auto& [device, type] :
       {std::tuple(&cuda, kDLCUDA), std::tuple(&amd, kDLROCM),
        std::tuple(&other, kDLExtDev)}) {
    DLManagedTensorVersioned* const exported =
        ToDLPack(Tensor::Empty(DType::kInt8, {5}, *device).value());
    EXPECT_EQ(exported->dl_tensor.device.device_type, type);
    EXPECT_EQ(&FromDLPack(exported, only(*device)).value().device(), device);
    EXPECT_EQ(fake::AllocatedBytes(*device), 0u);
  }

  Foreign<DLManagedTensor> foreign;
  foreign.managed.dl_tensor.device = {kDLCUDAManaged, 3};
  EXPECT_OK(FromDLPack(&foreign.managed, only(cuda)));
  foreign.managed.dl_tensor.device = {kDLROCM, 3};
  EXPECT_THAT(FromDLPack(&foreign.managed, only(cuda)),
              IsRefused("that is not cuda:3"));
  EXPECT_THAT(FromDLPack(&foreign.managed,
                         [](int) { return absl::NotFoundError("no GPU"); }),
              FailsWith(absl::StatusCode::kNotFound, "no GPU"));
  EXPECT_EQ(foreign.deletions, 3);
}

}  // namespace
}  // namespace weft
