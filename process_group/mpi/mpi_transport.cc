#include "weft/process_group/mpi/mpi_transport.h"

#include <algorithm>
#include <cstdint>
#include <list>
#include <utility>
#include <vector>

#include "weft/process_group/core/copy.h"
#include "weft/process_group/core/scratch.h"
#include "weft/process_group/mpi/environment.h"

namespace weft::mpi {
namespace {

constexpr size_t kMaxPayload = 128 << 10;

// What may be on its way to one peer: so many bytes, in so many frames.
constexpr size_t kRoom = 1 << 20;
constexpr size_t kFrames = 64;
constexpr size_t Cost(size_t size) { return std::max(size, kRoom / kFrames); }

// The header comes last, so that the payload is aligned.
struct Frame {
  Transport::Header header() const {
    Transport::Header header;
    CopyBytes(bytes.last(header.size()), header.data());
    return header;
  }

  Scratch memory;
  MutableBytes bytes;
  MPI_Request request = MPI_REQUEST_NULL;
};

// Frames are in MPI's hands, oldest first.
struct Peer {
  std::list<Frame> sends;
  std::list<Frame> receives;
  size_t cost = 0;        // Of those sends.
  size_t unanswered = 0;  // Frames sent since one last came.
  bool active = false;
};

// A receive is posted only for a frame that has begun to arrive, so a peer that
// stops half way through one holds up only its own.
class MpiTransport final : public Transport {
 public:
  MpiTransport(MPI_Comm comm, int size)
      : comm_(comm), peers_(size), tally_{.sent = std::vector<int64_t>(size)} {
    active_.reserve(size);
  }

  ~MpiTransport() override {
    for (const int peer : active_) Reap(peer);
    if (status_.ok() && std::ranges::all_of(peers_, IsIdle)) {
      Retire(comm_, std::move(tally_));
    } else {
      Abandon(std::make_shared<std::vector<Peer>>(std::move(peers_)));
    }
  }

  std::string name() const override { return "mpi"; }

  std::optional<size_t> Send(int peer, const Header& header,
                             Bytes payload) override {
    payload = payload.subspan(0, kMaxPayload);
    const size_t size = payload.size() + header.size();
    Peer& to = peers_[peer];
    if (!status_.ok() || to.cost + Cost(size) > kRoom) return std::nullopt;

    Frame& frame = Add(peer, to.sends, size);
    CopyInVectors(payload, frame.bytes.data());
    CopyBytes(header, frame.bytes.data() + payload.size());
    // MPI calls a short send done once it is in MPI's own buffers, which all
    // peers share. So a silent peer must now and then show that it receives.
    const auto send = ++to.unanswered % kFrames == 0 ? MPI_Issend : MPI_Isend;
    status_ = Check(send(frame.bytes.data(), static_cast<int>(size), MPI_BYTE,
                         peer, kMessageTag, comm_, &frame.request),
                    "MPI_Isend");
    to.cost += Cost(size);
    ++tally_.sent[peer];
    ++sends_;
    Reap(peer);  // Most short frames have gone already.
    return payload.size();
  }

  absl::Status Poll(Handler handler) override {
    for (bool again = true; again;) {
      again = Probe();
      std::erase_if(active_, [&](int peer) {
        if (Deliver(peer, handler)) again = false;
        Reap(peer);
        peers_[peer].active = !IsIdle(peers_[peer]);
        return !peers_[peer].active;
      });
    }
    return status_;
  }

  bool Flush(int peer, Filter matters) override {
    Reap(peer);
    return std::ranges::none_of(peers_[peer].sends, matters, &Frame::header);
  }

  // MPI may move a message only while its sender is inside an MPI call.
  bool needs_polling() const override { return sends_ > 0 && status_.ok(); }

 private:
  static bool IsIdle(const Peer& peer) {
    return peer.sends.empty() && peer.receives.empty();
  }

  // If it throws, nothing has changed.
  Frame& Add(int peer, std::list<Frame>& frames, size_t size) {
    Scratch memory;
    const MutableBytes bytes = memory.Get(size);
    frames.push_back({std::move(memory), bytes});
    if (!std::exchange(peers_[peer].active, true)) active_.push_back(peer);
    return frames.back();
  }

  // Frees the sends that MPI is done with.
  void Reap(int peer) {
    Peer& to = peers_[peer];
    for (; !to.sends.empty() && IsDone(to.sends.front());
         to.sends.pop_front()) {
      to.cost -= Cost(to.sends.front().bytes.size());
      --sends_;
    }
  }

  bool IsDone(Frame& frame) {
    int done = 0;
    if (status_.ok()) {
      status_ =
          Check(MPI_Test(&frame.request, &done, MPI_STATUS_IGNORE), "MPI_Test");
    }
    return done != 0 && status_.ok();
  }

  // Starts to receive one more frame, and returns whether there was one.
  bool Probe() {
    if (!status_.ok()) return false;
    int found = 0;
    MPI_Status next;
    status_ =
        Check(MPI_Iprobe(MPI_ANY_SOURCE, kMessageTag, comm_, &found, &next),
              "MPI_Iprobe");
    if (!status_.ok() || !found) return false;
    int size = 0;
    MPI_Get_count(&next, MPI_BYTE, &size);
    if (std::cmp_less(size, sizeof(Header))) {
      status_ =
          absl::DataLossError("a frame came through MPI without a header");
      return false;
    }
    const int peer = next.MPI_SOURCE;
    Frame& frame = Add(peer, peers_[peer].receives, size);
    status_ = Check(MPI_Irecv(frame.bytes.data(), size, MPI_BYTE, peer,
                              kMessageTag, comm_, &frame.request),
                    "MPI_Irecv");
    peers_[peer].unanswered = 0;
    ++tally_.received;
    return true;
  }

  bool Deliver(int peer, Handler handler) {
    std::list<Frame>& receives = peers_[peer].receives;
    if (receives.empty() || !IsDone(receives.front())) return false;
    const Frame& frame = receives.front();
    handler(peer, frame.header(),
            frame.bytes.first(frame.bytes.size() - sizeof(Header)));
    receives.pop_front();
    return true;
  }

  const Use use_;
  MPI_Comm comm_;
  absl::Status status_;
  std::vector<Peer> peers_;
  std::vector<int> active_;  // Every peer that is not idle.
  size_t sends_ = 0;         // Those of all peers.
  Tally tally_;
};

}  // namespace

std::shared_ptr<Transport> CreateTransport(MPI_Comm comm) {
  int size = 0;
  MPI_Comm_size(comm, &size);
  return std::make_shared<MpiTransport>(comm, size);
}

}  // namespace weft::mpi
