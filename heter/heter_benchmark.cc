#include "weft/testing/conformance/launch.h"
#include "weft/testing/conformance/speed.h"

int main(int argc, char** argv) {
  return weft::testing::MeasureSpeed(
      argc, argv, {"heter", weft::testing::AsProcesses, "aabb"});
}
