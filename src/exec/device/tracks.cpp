#include "exec/device/tracks.hpp"

#include <algorithm>
#include <tuple>

namespace riser {
namespace {

struct Track {
  std::uint32_t end;
  std::uint16_t groups;
  bool needs_one_workgroup = false;
};

std::uint16_t groups_wanted(const Work& work) {
  return std::max<std::uint16_t>(1, work.job.schedule.channels);
}

std::vector<Track> track_per_sequence(std::span<const KeyedWork> works) {
  std::vector<Track> tracks;
  for (std::uint32_t i = 0; i < works.size(); ++i) {
    if (i == 0 || works[i].key != works[i - 1].key) tracks.push_back({});
    Track& track = tracks.back();
    track.end = i + 1;
    track.needs_one_workgroup |= works[i].needs_one_workgroup;
    track.groups =
        track.needs_one_workgroup ? 1 : std::max(track.groups, groups_wanted(works[i].work));
  }
  return tracks;
}

void fit_into_one_kernel(std::vector<Track>& tracks, std::uint32_t most_groups) {
  if (const std::size_t sequences = tracks.size(); sequences > most_groups) {
    for (std::size_t i = 0; i < most_groups; ++i)
      tracks[i] = {tracks[(i + 1) * sequences / most_groups - 1].end, 1};
    tracks.resize(most_groups);
  }
  std::uint32_t groups = 0;
  for (const Track& track : tracks) groups += track.groups;
  for (; groups > most_groups; --groups)
    --std::ranges::max_element(tracks, {}, &Track::groups)->groups;
}

}  // namespace

SequenceKey SequenceKey::of(std::uint64_t communicator, int rank, OpSequence sequence) {
  if (sequence.is_collective()) return {communicator, -1, -1};
  return sequence.sends() ? SequenceKey{communicator, rank, sequence.peer()}
                          : SequenceKey{communicator, sequence.peer(), rank};
}

std::uint32_t assign_tracks(std::span<KeyedWork> works, std::uint32_t most_groups) {
  std::uint32_t next = 0;
  std::uint16_t groups = 0;
  const auto assign = [&](const Track& track) {
    for (; next < track.end; ++next) {
      works[next].work.track_end = track.end;
      works[next].work.first_group = groups;
      works[next].work.groups = track.groups;
    }
    groups += track.groups;
  };
  if (works.size() == 1) {  // The usual case allocates nothing.
    assign({1, std::min<std::uint16_t>(groups_wanted(works[0].work), most_groups)});
    return groups;
  }
  for (std::size_t i = 0; i < works.size(); ++i) works[i].position = i;
  std::ranges::sort(works, {},
                    [](const KeyedWork& each) { return std::tie(each.key, each.position); });
  std::vector<Track> tracks = track_per_sequence(works);
  fit_into_one_kernel(tracks, most_groups);
  std::ranges::for_each(tracks, assign);
  return groups;
}

}  // namespace riser
