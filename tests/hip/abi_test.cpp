// Holds Riser's table of the HIP ABI against the HIP headers and runtime that are installed.
#include <gtest/gtest.h>

#include "hip/card.hpp"
#include "hip/runtime.hpp"

#if __has_include(<hip/hip_runtime_api.h>)
#define __HIP_PLATFORM_AMD__  // NOLINT(clang-diagnostic-reserved-macro-identifier)
#include <hip/hip_runtime_api.h>

// It builds on the other.
#include <hip/hip_ext.h>

namespace riser::hip {
namespace {

#define EXPECT_SAME(ours, theirs) \
  EXPECT_EQ(static_cast<unsigned>(ours), static_cast<unsigned>(theirs))

TEST(HipAbi, ConstantsMatch) {
  EXPECT_SAME(Status::invalid_value, hipErrorInvalidValue);
  EXPECT_SAME(Status::out_of_memory, hipErrorOutOfMemory);
  EXPECT_SAME(Status::invalid_configuration, hipErrorInvalidConfiguration);
  EXPECT_SAME(Status::invalid_device_pointer, hipErrorInvalidDevicePointer);
  EXPECT_SAME(Status::insufficient_driver, hipErrorInsufficientDriver);
  EXPECT_SAME(Status::no_device, hipErrorNoDevice);
  EXPECT_SAME(Status::invalid_device, hipErrorInvalidDevice);
  EXPECT_SAME(Status::invalid_image, hipErrorInvalidImage);
  EXPECT_SAME(Status::invalid_context, hipErrorInvalidContext);
  EXPECT_SAME(Status::no_binary_for_gpu, hipErrorNoBinaryForGpu);
  EXPECT_SAME(Status::invalid_handle, hipErrorInvalidHandle);
  EXPECT_SAME(Status::not_found, hipErrorNotFound);
  EXPECT_SAME(Status::not_ready, hipErrorNotReady);
  EXPECT_SAME(Status::illegal_address, hipErrorIllegalAddress);
  EXPECT_SAME(Status::peer_access_already_enabled, hipErrorPeerAccessAlreadyEnabled);
  EXPECT_SAME(Status::peer_access_not_enabled, hipErrorPeerAccessNotEnabled);
  EXPECT_SAME(Status::host_memory_already_registered, hipErrorHostMemoryAlreadyRegistered);
  EXPECT_SAME(Status::host_memory_not_registered, hipErrorHostMemoryNotRegistered);
  EXPECT_SAME(Status::launch_failure, hipErrorLaunchFailure);
  EXPECT_SAME(Status::illegal_state, hipErrorIllegalState);
  EXPECT_SAME(Status::capture_unsupported, hipErrorStreamCaptureUnsupported);
  EXPECT_SAME(Status::capture_invalidated, hipErrorStreamCaptureInvalidated);
  EXPECT_SAME(Status::capture_unmatched, hipErrorStreamCaptureUnmatched);
  EXPECT_SAME(Status::capture_unjoined, hipErrorStreamCaptureUnjoined);
  EXPECT_SAME(Status::capture_isolation, hipErrorStreamCaptureIsolation);
  EXPECT_SAME(Status::capture_implicit, hipErrorStreamCaptureImplicit);
  EXPECT_SAME(Status::capture_wrong_thread, hipErrorStreamCaptureWrongThread);
  EXPECT_SAME(Status::captured_event, hipErrorCapturedEvent);
  EXPECT_SAME(CaptureStatus::active, hipStreamCaptureStatusActive);
  EXPECT_SAME(CaptureStatus::invalidated, hipStreamCaptureStatusInvalidated);
  EXPECT_SAME(CaptureMode::thread_local_only, hipStreamCaptureModeThreadLocal);
  EXPECT_SAME(kAddCaptureDependencies, hipStreamAddCaptureDependencies);
  EXPECT_SAME(kSetCaptureDependencies, hipStreamSetCaptureDependencies);
  EXPECT_SAME(Attribute::multiprocessor_count, hipDeviceAttributeMultiprocessorCount);
  EXPECT_SAME(Attribute::pci_bus, hipDeviceAttributePciBusId);
  EXPECT_SAME(Attribute::pci_device, hipDeviceAttributePciDeviceId);
  EXPECT_SAME(Attribute::pci_domain, hipDeviceAttributePciDomainID);
  EXPECT_SAME(Attribute::warp_size, hipDeviceAttributeWarpSize);
  EXPECT_SAME(Attribute::hdp_flush_register, hipDeviceAttributeHdpMemFlushCntl);
  EXPECT_SAME(Attribute::is_large_bar, hipDeviceAttributeIsLargeBar);
  EXPECT_SAME(Copy::host_to_device, hipMemcpyHostToDevice);
  EXPECT_SAME(Copy::device_to_host, hipMemcpyDeviceToHost);
  EXPECT_SAME(CaptureMode::relaxed, hipStreamCaptureModeRelaxed);
  EXPECT_SAME(Copy::inferred, hipMemcpyDefault);
  EXPECT_SAME(kDeviceMallocFineGrained, hipDeviceMallocFinegrained);
  EXPECT_SAME(kHostMallocPortable, hipHostMallocPortable);
  EXPECT_SAME(kHostMallocMapped, hipHostMallocMapped);
  EXPECT_SAME(kHostMallocCoherent, hipHostMallocCoherent);
  EXPECT_SAME(kHostMallocNonCoherent, hipHostMallocNonCoherent);
  EXPECT_SAME(kHostRegisterPortable, hipHostRegisterPortable);
  EXPECT_SAME(kHostRegisterMapped, hipHostRegisterMapped);
  EXPECT_SAME(kStreamNonBlocking, hipStreamNonBlocking);
  EXPECT_SAME(kEventBlockingSync, hipEventBlockingSync);
  EXPECT_SAME(kEventDisableTiming, hipEventDisableTiming);
#if HIP_VERSION_MAJOR >= 6
  EXPECT_SAME(Attribute::wall_clock_khz, hipDeviceAttributeWallClockRate);
  EXPECT_SAME(kDeviceMallocUncached, hipDeviceMallocUncached);
  EXPECT_SAME(kUserObjectNoDestructorSync, hipUserObjectNoDestructorSync);
  EXPECT_SAME(kEventDisableSystemFence, hipEventDisableSystemFence);
  EXPECT_SAME(kGraphUserObjectMove, hipGraphUserObjectMove);
#endif
}

TEST(HipAbi, LayoutsMatch) {
  constexpr Abi kAbi = abi_of(HIP_VERSION_MAJOR);
  EXPECT_EQ(kAbi.properties_bytes, sizeof(hipDeviceProp_t));
  EXPECT_EQ(kAbi.architecture_offset, offsetof(hipDeviceProp_t, gcnArchName));
  EXPECT_SAME(kAbi.ipc_lazy_peer_access, hipIpcMemLazyEnablePeerAccess);
  EXPECT_SAME(kAbi.host_memory_type, hipMemoryTypeHost);
  EXPECT_SAME(kAbi.device_memory_type, hipMemoryTypeDevice);
  EXPECT_EQ(sizeof(IpcHandle), sizeof(hipIpcMemHandle_t));
  EXPECT_EQ(sizeof(PointerAttributes), sizeof(hipPointerAttribute_t));
  EXPECT_EQ(offsetof(PointerAttributes, device), offsetof(hipPointerAttribute_t, device));
  EXPECT_EQ(offsetof(PointerAttributes, device_pointer),
            offsetof(hipPointerAttribute_t, devicePointer));
#if HIP_VERSION_MAJOR >= 6
  EXPECT_SAME(kAbi.unregistered_memory_type, hipMemoryTypeUnregistered);
#endif
}

/// Takes the header's C function, and not its C++ overloads, if it is passed as ours would be.
template <class... Ours>
struct Parameters {
  template <class... Theirs>
  static constexpr bool match(hipError_t (* /*function*/)(Theirs...)) {
    // NOLINTNEXTLINE(bugprone-sizeof-expression): most of them are pointers.
    return (
        (sizeof(Ours) == sizeof(Theirs) && std::is_pointer_v<Ours> == std::is_pointer_v<Theirs>) &&
        ...);
  }
  static constexpr bool match(hipError_t (* /*function*/)(Ours...)) { return true; }
};

TEST(HipAbi, SignaturesMatch) {
#define RISER_CHECK_SIGNATURE(name, ...) \
  EXPECT_TRUE((std::bool_constant<Parameters<__VA_ARGS__>::match(::name)>::value)) << #name;
  RISER_HIP_FUNCTIONS(RISER_CHECK_SIGNATURE)
#if HIP_VERSION_MAJOR >= 6
  RISER_HIP_OPTIONAL_FUNCTIONS(RISER_CHECK_SIGNATURE)
#endif
}

TEST(HipAbi, TheInstalledRuntimeBinds) {
  ASSERT_NE(find_runtime(), nullptr);
  EXPECT_EQ(runtime().abi.properties_bytes, sizeof(hipDeviceProp_t));
  EXPECT_NO_THROW(card_count());
}

}  // namespace
}  // namespace riser::hip

#else

TEST(HipAbi, Matches) { GTEST_SKIP() << "HIP's headers are not installed"; }

#endif
