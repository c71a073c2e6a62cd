#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <vector>

#include "region/calls.hpp"
#include "region/layout.hpp"
#include "region/watch.hpp"
#include "transports/p2p/peer_window.hpp"

namespace riser {

/// One rank's part in a region: its home, its views of the other homes, and its cache.
class RankRegion {
 public:
  /// Collective.
  RankRegion(std::shared_ptr<Comm> comm, const RegionOptions& options);
  RankRegion(const RankRegion&) = delete;
  RankRegion& operator=(const RankRegion&) = delete;
  ~RankRegion() { scope_.reenter(); }

  [[nodiscard]] const RegionView& view() const { return view_; }
  [[nodiscard]] const RegionLayout& layout() const { return layout_; }

  [[nodiscard]] bool is_inherited() const { return comm_->is_inherited(); }

  // These are ordered on the stream.
  void move_range(RegionCall::Kind kind, std::size_t offset, const void* buffer, std::size_t bytes,
                  hip::Stream stream);
  void move_rows(RegionCall::Kind kind, const Table& table, Input indices, const void* buffer,
                 DataType type, hip::Stream stream);
  void synchronise(RegionCall::Kind kind, hip::Stream stream);

  /// Waits for the stream, and checks.
  void finish(hip::Stream stream) const;
  /// With any host memory, and complete on return. A put is released.
  void copy(RegionCall::Kind kind, std::size_t offset, std::byte* data, std::size_t bytes,
            hip::Stream stream);
  void check() const;

 private:
  void connect_homes(hip::Stream stream);
  void make_tables(const RegionOptions& options, hip::Stream stream);
  template <class T>
  T* private_table(std::size_t count, hip::Stream stream, const T* contents = nullptr);
  void run(RegionCall call, hip::Stream stream) const;

  std::shared_ptr<Comm> comm_;
  hip::MemberScope scope_;
  RegionLayout layout_;
  RegionWatch watch_;
  std::map<int, PeerWindow> vram_homes_;
  std::map<int, HostWindow> host_homes_;
  std::mutex staging_mutex_;
  hip::PinnedMemory staging_;
  hip::Function kernel_ = nullptr;
  std::vector<Mapping> host_tables_;
  /// Last, so that it is freed first, which waits for the kernels that use all of the above.
  std::vector<hip::DeviceMemory> card_tables_;
  RegionView view_{};
};

}  // namespace riser
