/* Uses every function and field of the header, on a model that squares the float32 vector `x` into `y`. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "xconv.h"

#define CHECK(condition) check(condition, __LINE__)

static void check(int holds, int line) {
  if (!holds) {
    fprintf(stderr, "line %d fails. The last error: %s\n", line, xconv_last_error());
    exit(1);
  }
}

static void describes(const xconv_model *model) {
  const xconv_signature *signatures;
  size_t count;
  CHECK(xconv_model_signatures(model, &signatures, &count) == XCONV_OK && count == 1);
  CHECK(!strcmp(signatures->key, "serving_default") && signatures->input_count == 1 && signatures->output_count == 1);
  const xconv_tensor *x = signatures->inputs;
  CHECK(!strcmp(x->name, "x") && x->type == XCONV_FLOAT32 && x->rank == 1 && x->shape[0] == -1);
  CHECK(!x->data && x->scale == 0 && x->zero_point == 0 && !strcmp(signatures->outputs->name, "y"));
}

static xconv_status attempt(xconv_interpreter *interpreter, const char *key, xconv_tensor input) {
  const xconv_tensor *outputs;
  size_t count;
  return xconv_interpreter_run(interpreter, key, &input, 1, &outputs, &count);
}

static void runs(xconv_interpreter *interpreter) {
  const float values[] = {2, 3, -4, 0};
  const int64_t shape[] = {3};
  const xconv_tensor x = {.name = "x", .type = XCONV_FLOAT32, .rank = 1, .shape = shape, .data = values, .bytes = 12};

  xconv_tensor wrong = x;
  wrong.bytes = 8;
  CHECK(attempt(interpreter, NULL, wrong) == XCONV_MISMATCH && strstr(xconv_last_error(), "8 bytes"));
  wrong = x;
  wrong.data = (const char *)values + 1;
  CHECK(attempt(interpreter, NULL, wrong) == XCONV_MISUSE);
  wrong.data = NULL;
  CHECK(attempt(interpreter, NULL, wrong) == XCONV_MISUSE);
  CHECK(attempt(interpreter, "other", x) == XCONV_MISMATCH);
  CHECK(attempt(NULL, NULL, x) == XCONV_MISUSE);

  /* The refusal names the type that the library took each number for. */
  static const struct { xconv_type type; const char *name; size_t size; } types[] = {
      {XCONV_FLOAT16, " float16", 2}, {XCONV_FLOAT64, " float64", 8}, {XCONV_INT8, " int8", 1},
      {XCONV_INT16, " int16", 2},     {XCONV_INT32, " int32", 4},     {XCONV_INT64, " int64", 8},
      {XCONV_UINT8, " uint8", 1},     {XCONV_UINT16, " uint16", 2},   {XCONV_UINT32, " uint32", 4},
      {XCONV_UINT64, " uint64", 8},   {XCONV_BOOL, " bool", 1}};
  static const int64_t zeros[3];
  for (size_t index = 0; index < sizeof types / sizeof *types; index++) {
    wrong = x;
    wrong.type = types[index].type;
    wrong.data = zeros;
    wrong.bytes = 3 * types[index].size;
    CHECK(attempt(interpreter, NULL, wrong) == XCONV_MISMATCH && strstr(xconv_last_error(), types[index].name));
  }

  const xconv_tensor *y;
  size_t count;
  CHECK(xconv_interpreter_reset_variables(interpreter) == XCONV_OK);
  CHECK(xconv_interpreter_run(interpreter, NULL, &x, 1, &y, &count) == XCONV_OK && count == 1);
  CHECK(!strcmp(y->name, "y") && y->type == XCONV_FLOAT32 && y->rank == 1 && y->shape[0] == 3 && y->bytes == 12);
  const float *squares = y->data;
  CHECK(squares[0] == 4 && squares[1] == 9 && squares[2] == 16);
}

static void uses(xconv_model *model) {
  xconv_interpreter *interpreter;
  describes(model);
  CHECK(xconv_interpreter_new(model, &interpreter) == XCONV_OK);
  xconv_model_free(model);
  runs(interpreter);
  xconv_interpreter_free(interpreter);
}

int main(int count, char **arguments) {
  CHECK(count == 2 && strchr(xconv_version(), '.'));
  xconv_model *model;
  CHECK(xconv_model_open(arguments[1], XCONV_ROUNDING_REFERENCE, 2, &model) == XCONV_OK);
  uses(model);

  /* At an odd address, as a file within an app's archive may be. */
  static char memory[1 << 16];
  FILE *file = fopen(arguments[1], "rb");
  size_t bytes = fread(memory + 1, 1, sizeof memory - 1, file);
  fclose(file);
  CHECK(xconv_model_from_bytes(memory + 1, bytes, XCONV_ROUNDING_FAST, 1, &model) == XCONV_OK);
  uses(model);

  CHECK(xconv_model_from_bytes(memory + 1, bytes / 2, XCONV_ROUNDING_FAST, 1, &model) == XCONV_INVALID);
  CHECK(xconv_model_open("absent.tflite", XCONV_ROUNDING_FAST, 1, &model) == XCONV_IO);
  CHECK(xconv_model_open(arguments[1], XCONV_ROUNDING_FAST, 0, &model) == XCONV_MISUSE);
  xconv_model_free(NULL);
  xconv_interpreter_free(NULL);
  puts("ok");
}
