#include "weft/job/conformance/launch.h"
#include "weft/job/conformance/speed.h"

int main(int argc, char** argv) {
  return weft::testing::MeasureSpeed(
      argc, argv, {"gloo", weft::testing::AsProcesses, "aa", "01"});
}
