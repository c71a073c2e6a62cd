#include "one_sided/mailboxes.hpp"

#include <sys/mman.h>

#include "transports/host/host_window.hpp"

namespace riser {
namespace {

constexpr std::size_t kMailboxBytes = round_up(sizeof(Mailbox), kSharedGranule);
static_assert(sizeof(TargetDirectory) <= kSharedGranule);

Mapping map_part(const Descriptor& file, std::size_t offset, std::size_t bytes) {
  Mapping mapping = Mapping::shared(file, bytes, offset);
  madvise(mapping.data(), mapping.size(), MADV_DONTFORK);
  return mapping;
}

}  // namespace

Mailboxes::Mailboxes(const SharedStatusTable& table)
    : table_(table),
      first_directory_(round_up(StatusTable::bytes(table->size()), kSharedGranule)),
      directories_(map_part(table.file(), first_directory_, table->size() * kSharedGranule)) {}

void Mailboxes::allocate_directory(int rank) const {
  allocate_shared_memory(table_.file(), first_directory_ + rank * kSharedGranule,
                         sizeof(TargetDirectory));
}

TargetDirectory& Mailboxes::directory(int rank) const {
  return *reinterpret_cast<TargetDirectory*>(directories_.data() + rank * kSharedGranule);
}

Mapping Mailboxes::map_mailbox(int sender, int receiver) const {
  const std::size_t offset =
      first_directory_ + directories_.size() + (sender * table_->size() + receiver) * kMailboxBytes;
  allocate_shared_memory(table_.file(), offset, kMailboxBytes);
  return map_part(table_.file(), offset, kMailboxBytes);
}

}  // namespace riser
