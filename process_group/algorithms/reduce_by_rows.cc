// A small reduction among very many ranks, in rank order.
//
// If all the inputs of an element came to one rank, that rank would receive
// bytes in proportion to the group. So the ranks are laid out in rows, and each
// column reduces a share of the elements:
//
//   1. The ranks of a row deal their inputs out to its columns.
//   2. Each column passes an accumulator down, to which every row adds its own.
//   3. The last row rounds the results, and sends them up the columns.
//   4. Each row that wants the results gathers them.
//
// A rank's messages and bytes are bounded by the width of a row. The rounds are
// not: step 2 takes one for each row, which is the price of the order.

#include <algorithm>
#include <memory>
#include <utility>
#include <vector>

#include "weft/base/status_macros.h"
#include "weft/process_group/algorithms/algorithms.h"

namespace weft {
namespace {

// Rows of consecutive ranks. Where they cannot be equal, the first ones have
// one more rank, which is in no column.
class Grid {
 public:
  explicit Grid(int size)
      : rows_((size + Algorithms::kWidestRow - 1) / Algorithms::kWidestRow),
        columns_(size / rows_),
        long_rows_(size % rows_) {}

  int rows() const { return rows_; }
  int columns() const { return columns_; }
  int first(int row) const {
    return row * columns_ + std::min(row, long_rows_);
  }
  int row_of(int rank) const {
    return std::max(rank / (columns_ + 1), (rank - long_rows_) / columns_);
  }
  int column_of(int rank) const { return rank - first(row_of(rank)); }

 private:
  const int rows_;
  const int columns_;
  const int long_rows_;
};

// Rows are more than half of the widest.
static_assert(Algorithms::kSmallCall / (Algorithms::kWidestRow / 2) <=
              Bruck::kMaxPiece);

}  // namespace

void Algorithms::FormRowAndColumn() {
  const Grid grid(size_);
  const int row = grid.row_of(rank_);
  const int column = grid.column_of(rank_);
  std::vector<int> peers;
  for (int rank = grid.first(row); rank < grid.first(row + 1); ++rank) {
    peers.push_back(PeerOf(rank));
  }
  row_ = std::make_unique<Algorithms>(backend_, column, std::move(peers));
  if (column == grid.columns()) return;
  peers = {};
  for (int each = 0; each < grid.rows(); ++each) {
    peers.push_back(PeerOf(grid.first(each) + column));
  }
  column_ = std::make_unique<Algorithms>(backend_, row, std::move(peers));
}

absl::Status Algorithms::ReduceByRows(int root, Bytes in, MutableBytes out,
                                      const Reduction& reduction) {
  if (row_ == nullptr) FormRowAndColumn();
  const Grid grid(size_);
  const size_t element = SizeOf(reduction.from);
  const size_t count = in.size() / element;
  const size_t longest =
      (count + grid.columns() - 1) / grid.columns() * element;
  in_.resize(row_->size_);
  out_.resize(row_->size_);
  for (int column = 0; column < row_->size_; ++column) {
    in_[column] = Window(in, longest * column, longest);
    out_[column] = Window(out, longest * column, longest);
  }

  Scratch memory;
  const MutableBytes result = memory.Get(in_[row_->rank_].size());
  WEFT_RETURN_IF_ERROR(
      row_->Deal(in_, longest, [&](int) { return result.size(); }));
  if (!result.empty()) WEFT_RETURN_IF_ERROR(ReduceColumn(result, reduction));

  const int last = grid.rows() - 1;
  if (root == Collectives::kEveryRank) {
    if (!result.empty()) {
      WEFT_RETURN_IF_ERROR(column_->TreeBroadcast(result, last));
    }
    return row_->ForwardedAllGather(result, out_);
  }
  const int row = grid.row_of(rank_);
  const int home = grid.row_of(root);
  if (!result.empty() && home != last) {
    if (row == last) return column_->Transfer({{home, result}}, {});
    if (row == home) {
      WEFT_RETURN_IF_ERROR(column_->Transfer({}, {{last, result}}));
    }
  }
  if (row != home) return absl::OkStatus();
  std::ranges::fill(in_, Bytes());
  in_[grid.column_of(root)] = result;
  return row_->ForwardedAllToAll(in_, out_, longest);
}

absl::Status Algorithms::ReduceColumn(MutableBytes result,
                                      const Reduction& reduction) {
  const ReduceOp op = reduction.op;
  const DType narrow = reduction.from;
  const DType wide = AccumulatorType(narrow, op);
  const size_t count = result.size() / SizeOf(narrow);
  const size_t room = count * SizeOf(wide);
  const int row = column_->rank_;

  Scratch memory;
  const MutableBytes space = memory.Get(room * (row_->size_ + 1));
  const MutableBytes accumulator = space.first(room);
  inputs_.clear();
  if (row > 0) inputs_.push_back(accumulator.data());
  for (int column = 0; column < row_->size_; ++column) {
    const std::byte* const input = row_->bruck_.from(column).data();
    std::byte* const widened = &space[room * (column + 1)];
    if (wide != narrow) Reduce({op, narrow, wide}, {input}, widened, count);
    inputs_.push_back(wide != narrow ? widened : input);
  }

  if (row > 0) {
    WEFT_RETURN_IF_ERROR(column_->Transfer({}, {{row - 1, accumulator}}));
  }
  if (row + 1 == column_->size_) {
    Reduce({op, wide, narrow, reduction.divisor}, inputs_, result.data(),
           count);
    return absl::OkStatus();
  }
  Reduce({op, wide, wide}, inputs_, accumulator.data(), count);
  return column_->Transfer({{row + 1, accumulator}}, {});
}

}  // namespace weft
