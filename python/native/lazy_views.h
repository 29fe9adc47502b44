// Lets Weft write to a tensor that is lazily conjugated or negated.
//
// PyTorch's collectives do not declare what they write, so its dispatcher hands
// a backend a copy of such a view, and the result is lost without an error.

#ifndef WEFT_PYTHON_NATIVE_LAZY_VIEWS_H_
#define WEFT_PYTHON_NATIVE_LAZY_VIEWS_H_

namespace weft::python {

// Registers kernels that pass those views to Weft's backend as they are. Other
// backends still get the copy.
void PassLazyViewsToWeft();

}  // namespace weft::python

#endif  // WEFT_PYTHON_NATIVE_LAZY_VIEWS_H_
