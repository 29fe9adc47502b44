#include "weft/process_group/gloo/pair.h"

#include <algorithm>
#include <array>
#include <chrono>
#include <csignal>
#include <cstring>
#include <exception>
#include <mutex>
#include <new>
#include <stdexcept>
#include <string_view>

#include "absl/strings/str_cat.h"
#include "weft/base/out_of_memory.h"
#include "weft/process_group/core/scratch.h"
#include "weft/process_group/gloo/gloo_headers.h"

namespace weft::gloo {
namespace {

namespace tcp = ::gloo::transport::tcp;

// A payload of up to this size is copied behind its prefix, and the two are one
// Gloo message. A longer one is a second message, sent from where it lies.
constexpr size_t kMostCopied = 64 << 10;

// The receiver's buffers for those two messages, and any buffer of a sender.
constexpr int kPrefixSlot = 0;
constexpr int kBodySlot = 1;
constexpr int kSendSlot = 2;

// Gloo's timeout. It is asked to wait only for what is done, unless the other
// end has mixed up the slots.
constexpr std::chrono::milliseconds kNoWait(1);

struct Prefix {
  Transport::Header header;
  uint64_t size;
};

// Where the payload starts in both buffers, with its prefix just before.
constexpr size_t kPayloadOffset = 64;
constexpr size_t kPrefixOffset = kPayloadOffset - sizeof(Prefix);

// These two stand in for the patches in third_party/gloo, in a Gloo that lacks
// them.
#ifdef GLOO_TCP_PAIR_OPTIONAL_DEVICE
tcp::Device* UnusedDevice() { return nullptr; }
#else
tcp::Device* UnusedDevice() {
  static const auto* const device =
      new std::shared_ptr(tcp::CreateDevice("127.0.0.1"));
  return static_cast<tcp::Device*>(device->get());
}
#endif

#ifdef GLOO_TCP_PAIR_NO_SIGPIPE
struct SigpipeGuard {};
#else
class SigpipeGuard {
 public:
  SigpipeGuard() {
    sigemptyset(&sigpipe_);
    sigaddset(&sigpipe_, SIGPIPE);
    pthread_sigmask(SIG_BLOCK, &sigpipe_, &before_);
  }
  ~SigpipeGuard() {
    if (sigismember(&before_, SIGPIPE)) return;
    const timespec now = {};
    sigtimedwait(&sigpipe_, nullptr, &now);
    pthread_sigmask(SIG_SETMASK, &before_, nullptr);
  }

 private:
  sigset_t sigpipe_;
  sigset_t before_;
};
#endif

// Gloo's messages begin with a source line, and end with the reason.
absl::Status Broken(const std::exception& error) {
  const std::string_view text = error.what();
  const size_t reason = text.rfind(": ");
  return absl::UnavailableError(reason == std::string_view::npos
                                    ? "the other end closed it"
                                    : text.substr(reason + 2));
}

absl::Status Malformed() {
  return absl::DataLossError("the other end sent a malformed frame");
}

// To Gloo the pair never counts as connected, so Gloo neither watches the
// socket nor closes it.
class TcpPair final : public Pair, private tcp::Pair {
 public:
  TcpPair(int socket, size_t max_payload)
      : tcp::Pair(nullptr, UnusedDevice(), 0, kNoWait),
        max_payload_(max_payload),
        in_(in_memory_.Get(kPayloadOffset + max_payload)),
        out_(out_memory_.Get(kPayloadOffset + max_payload)),
        in_buffer_(createRecvBuffer(kPrefixSlot, in_.data(), in_.size())),
        out_buffer_(createSendBuffer(kSendSlot, out_.data(), out_.size())) {
    fd_ = socket;
  }

  size_t Write(const Transport::Header& header, Bytes payload) override {
    payload = payload.subspan(0, max_payload_);
    const Prefix prefix = {header, payload.size()};
    std::memcpy(&out_[kPrefixOffset], &prefix, sizeof(prefix));
    std::byte* const copy = out_.data() + kPayloadOffset;
    next_ = count_ = 0;
    if (payload.size() <= kMostCopied) {
      CopyBytes(payload, copy);
      Queue(*out_buffer_, kPrefixSlot, kPrefixOffset,
            sizeof(prefix) + payload.size());
      Resume();
      return payload.size();
    }

    const std::unique_ptr<Buffer> borrowed = createSendBuffer(
        kSendSlot, const_cast<std::byte*>(payload.data()), payload.size());
    Queue(*out_buffer_, kPrefixSlot, kPrefixOffset, sizeof(prefix));
    tcp::Op& body = Queue(*borrowed, kBodySlot, 0, payload.size());
    Resume();
    if (busy()) {
      const size_t sent =
          body.nwritten - std::min(body.nwritten, sizeof(body.preamble));
      CopyBytes(payload.subspan(sent), copy + sent);
      body.buf = static_cast<tcp::Buffer*>(out_buffer_.get());
      body.preamble.offset = kPayloadOffset;
    }
    return payload.size();
  }

  bool busy() const override { return next_ < count_; }

  void Resume() override {
    [[maybe_unused]] const SigpipeGuard guard;
    for (; busy(); ++next_) {
      tcp::Op& message = messages_[next_];
      if (!WithLock([&] { return write(message); })) return;
      message.buf->waitSend();  // It only takes back the count.
    }
  }

  uint64_t written() const override {
    uint64_t total = end_of_frame_;
    for (size_t i = next_; i < count_; ++i) {
      total -= messages_[i].preamble.nbytes - messages_[i].nwritten;
    }
    return total;
  }

  uint64_t end_of_frame() const override { return end_of_frame_; }

  absl::Status Read(FrameHandler handler, Placer placer) override {
    try {
      return ReadFrame(handler, placer);
    } catch (const std::bad_alloc&) {
      return OutOfMemory();
    } catch (const ::gloo::IoException& error) {
      return Broken(error);
    } catch (const std::exception&) {
      return Malformed();
    }
  }

 private:
  using Buffer = ::gloo::transport::Buffer;

  absl::Status ReadFrame(FrameHandler handler, Placer placer) {
    std::byte* const own = &in_[kPayloadOffset];
    if (!in_body_ && !ReadMessage(*in_buffer_)) return absl::OkStatus();
    Prefix prefix;
    std::memcpy(&prefix, &in_[kPrefixOffset], sizeof(prefix));
    if (prefix.size > max_payload_) return Malformed();
    if (prefix.size <= kMostCopied) {
      handler(prefix.header, {own, prefix.size});
      return absl::OkStatus();
    }

    std::byte* const wanted = placer(prefix.header, prefix.size);
    if (!in_body_ || rx_.nread <= sizeof(rx_.preamble)) {
      in_body_ = true;
      place_ = wanted;
    }
    // Where the front of the payload went may have been freed since.
    const bool abandoned = place_ != nullptr && place_ != wanted;
    std::byte* const place = place_ == nullptr || abandoned ? own : place_;
    const std::unique_ptr<Buffer> body =
        createRecvBuffer(kBodySlot, place, prefix.size);
    rx_.buf = nullptr;  // So that Gloo looks it up again.
    if (!ReadMessage(*body)) return absl::OkStatus();
    in_body_ = false;
    if (!abandoned) handler(prefix.header, {place, prefix.size});
    return absl::OkStatus();
  }

  // Returns whether all of a message has come.
  bool ReadMessage(Buffer& buffer) {
    if (WithLock([&] { return read(); })) {
      buffer.waitRecv();  // It only takes back the count.
      return true;
    }
    if (ex_ != nullptr) std::rethrow_exception(ex_);
    if (rx_.nread >= sizeof(rx_.preamble) && rx_.buf == nullptr) {
      throw std::out_of_range("no such slot");
    }
    return false;
  }

  // Adds a message that copies part of `source` to the same part of a buffer at
  // the other end.
  tcp::Op& Queue(Buffer& source, int slot, size_t offset, size_t size) {
    tcp::Op& message = messages_[count_++] = {};
    message.preamble = {.nbytes = sizeof(message.preamble) + size,
                        .opcode = tcp::Op::SEND_BUFFER,
                        .slot = static_cast<size_t>(slot),
                        .offset = offset,
                        .length = size,
                        .roffset = offset};
    message.buf = static_cast<tcp::Buffer*>(&source);
    end_of_frame_ += message.preamble.nbytes;
    return message;
  }

  // Gloo's reads and writes expect it.
  template <typename Call>
  bool WithLock(Call call) {
    const std::lock_guard lock(m_);
    return call();
  }

  const size_t max_payload_;
  Scratch in_memory_;
  Scratch out_memory_;
  const MutableBytes in_;
  const MutableBytes out_;
  const std::unique_ptr<Buffer> in_buffer_;
  const std::unique_ptr<Buffer> out_buffer_;

  std::array<tcp::Op, 2> messages_;  // Of the latest frame.
  size_t count_ = 0;
  size_t next_ = 0;  // The first that is not all written.
  uint64_t end_of_frame_ = 0;

  bool in_body_ = false;  // Whether a prefix has come, and its body has not.
  std::byte* place_ =
      nullptr;  // Of that body, unless it is this pair's buffer.
};

}  // namespace

absl::StatusOr<std::unique_ptr<Pair>> Pair::Create(int socket,
                                                   size_t max_payload) {
  try {
    return std::unique_ptr<Pair>(new TcpPair(socket, max_payload));
  } catch (const std::bad_alloc&) {
    return OutOfMemory();
  } catch (const std::exception& error) {
    return absl::InternalError(absl::StrCat("Gloo: ", error.what()));
  }
}

}  // namespace weft::gloo
