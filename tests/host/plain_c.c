/* plumb.h is C99, and the library loads and computes where there is no driver. */
#include <stdio.h>

#include "plumb/plumb.h"

int main(void) {
  const float a[] = {1, 2, 3, 4};
  const float b[] = {5, 6};
  float d[2] = {0};
  plumb_matmul_args args = plumb_matmul_defaults();
  args.a = (plumb_matrix){a, PLUMB_F32, 1, 2, 2, 0, 2, 1};
  args.b = (plumb_matrix){b, PLUMB_F32, 1, 2, 1, 0, 1, 1};
  args.d = (plumb_matrix){d, PLUMB_F32, 1, 2, 1, 0, 1, 1};
  args.device = PLUMB_HOST;
  if (plumb_matmul(&args, NULL, 0, NULL) != PLUMB_OK) puts(plumb_last_error());
  printf("Plumb %s, %d GPUs: %g %g\n", plumb_version(), plumb_device_count(), d[0], d[1]);
  return d[0] == 17 && d[1] == 39 ? 0 : 1;
}
