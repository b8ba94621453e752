/* The CPU back end works beside a driver that is too old for Plumb's runtime, and still knows that driver's memory. */
#include <plumb/plumb.h>
#include <stdio.h>

extern float device_memory;

static plumb_status square(const float* x, float* result) {
  plumb_matmul_args args = plumb_matmul_defaults();
  args.a = args.b = (plumb_matrix){x, PLUMB_F32, 1, 1, 1, 0, 1, 1};
  args.d = (plumb_matrix){result, PLUMB_F32, 1, 1, 1, 0, 1, 1};
  args.device = PLUMB_HOST;
  return plumb_matmul(&args, NULL, 0, NULL);
}

int main(void) {
  const float three = 3;
  float result = 0;
  if (square(&three, &result) != PLUMB_OK || result != 9) {
    printf("3 times 3 is %g. %s\n", result, plumb_last_error());
    return 1;
  }
  if (square(&device_memory, &result) != PLUMB_INVALID_ARGUMENT) {
    puts("device memory was not refused");
    return 1;
  }
  return 0;
}
