// Which of a program's buffers are on cards.
#pragma once

#include <optional>

#include "hip/card.hpp"

namespace riser::mpi {

/// Whether the program has loaded a HIP runtime by now, and that has a card. It never loads one:
/// a program without it has no card buffers, and may yet bring a runtime of its own.
bool has_cards();
/// Fails if has_cards() has found a runtime that Riser cannot use. Any buffer may then be a card's.
void require_known_buffers();
/// The same, and also if a loaded runtime lacks what Riser needs. It does not initialise one.
void require_usable_runtime();

/// The card whose VRAM this is. Pinned and managed memory count as the host's.
std::optional<int> card_of(const void* address);

/// While it lives, the card is current, and work on its stream disturbs none of the program's.
class CardWork {
 public:
  explicit CardWork(int card);

  [[nodiscard]] hip::Stream stream() const { return stream_; }
  void start_copy(void* target, const void* source, std::size_t bytes) const;
  void finish() const;

 private:
  hip::RelaxedCaptureScope relaxed_;
  hip::CardScope scope_;
  hip::Stream stream_;
};

}  // namespace riser::mpi
