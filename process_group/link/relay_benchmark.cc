#include "weft/testing/conformance/speed.h"
#include "weft/testing/harness/launch.h"

int main(int argc, char** argv) {
  return weft::testing::MeasureSpeed(argc, argv,
                                     {.name = "relay",
                                      .launch = weft::testing::AsProcesses,
                                      .clusters = "ab",
                                      .relay = true});
}
