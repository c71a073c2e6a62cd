#include "api/torch/open_work.hpp"

#include "base/error.hpp"

namespace riser::pytorch {
namespace {

void require_apart(const Footprint& mine, const std::weak_ptr<const Footprint>& entry,
                   const char* kind) {
  const std::shared_ptr<const Footprint> open = entry.lock();
  if (open && (overlap(mine.writes, open->writes) || overlap(mine.writes, open->reads) ||
               overlap(mine.reads, open->writes))) {
    fail(ErrorCode::invalid_argument,
         "a tensor overlaps one of a {} that has not finished; wait for that first, or clone it",
         kind);
  }
}

}  // namespace

void OpenWork::add(const Operation& operation) {
  while (!collectives_.empty() && collectives_.front().expired()) collectives_.pop_front();
  std::erase_if(receives_, [](const Receive& each) { return each.footprint.expired(); });
  const Footprint& mine = *operation.footprint;
  if (operation.is_collective) {
    for (const Receive& open : receives_) require_apart(mine, open.footprint, "receive");
    collectives_.emplace_back(operation.footprint);
    return;
  }
  const Message& message = operation.message();
  for (const Receive& open : receives_) {
    const bool follows = !message.sends && message.peer != kAnyRank && message.peer == open.peer &&
                         message.tag == open.tag;
    // PyTorch's pipelines greet both neighbours so.
    const bool replaces = !message.sends && message.data == open.data &&
                          message.bytes == open.bytes && message.bytes <= chunk_bytes_;
    if (!follows && !replaces) require_apart(mine, open.footprint, "receive");
  }
  for (const Entry& open : collectives_) require_apart(mine, open, "collective");
  if (!message.sends)
    receives_.push_back(
        {operation.footprint, message.peer, message.tag, message.data, message.bytes});
}

}  // namespace riser::pytorch
