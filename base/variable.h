// Environment variables, read in the same way by ranks and tools.

#ifndef WEFT_BASE_VARIABLE_H_
#define WEFT_BASE_VARIABLE_H_

#include <string>

namespace weft {

// `value` without the white space and the pairs of quotes around it, which
// files such as Docker's --env-file pass on. Null gives the empty string.
std::string TrimVariable(const char* value);

// The trimmed value of this process's variable. Empty if it is unset.
std::string GetVariable(const char* name);

}  // namespace weft

#endif  // WEFT_BASE_VARIABLE_H_
