/* Runs .tflite models on xconv's kernels. docs/c.md says how to build and link the library. */
#ifndef XCONV_H
#define XCONV_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* What a function returns. After a failure, xconv_last_error() says why, and nothing was stored through its pointers. */
typedef int32_t xconv_status;
enum {
  XCONV_OK = 0,
  XCONV_IO = 1,          /* A file could not be read. */
  XCONV_INVALID = 2,     /* The bytes are not a valid model. */
  XCONV_UNSUPPORTED = 3, /* The model needs something that xconv or this machine lacks. */
  XCONV_MISMATCH = 4,    /* A name, a type, a shape or a size does not fit the model. */
  XCONV_FAILED = 5,      /* An inference failed on its data, as with an index out of range. */
  XCONV_MISUSE = 6,      /* A pointer is null or misaligned, a text is not UTF-8, or a number means nothing. */
  XCONV_BUG = 7          /* A fault in xconv itself. Free the interpreter that it happened in. */
};

typedef int32_t xconv_type;
enum {
  XCONV_OTHER = 0, /* Such as complex64. It can be an output, but no input. */
  XCONV_FLOAT32 = 1,
  XCONV_FLOAT16 = 2,
  XCONV_FLOAT64 = 3,
  XCONV_INT8 = 4,
  XCONV_INT16 = 5,
  XCONV_INT32 = 6,
  XCONV_INT64 = 7,
  XCONV_UINT8 = 8,
  XCONV_UINT16 = 9,
  XCONV_UINT32 = 10,
  XCONV_UINT64 = 11,
  XCONV_BOOL = 12 /* A byte that is 0 or 1. */
};

typedef int32_t xconv_rounding;
enum {
  XCONV_ROUNDING_REFERENCE = 0, /* Bit for bit as LiteRT's reference kernels. */
  XCONV_ROUNDING_FAST = 1       /* As XNNPACK. */
};

/* A tensor owns nothing: it points at its name, its shape and its elements. */
typedef struct xconv_tensor {
  const char *name;
  xconv_type type;
  size_t rank;
  const int64_t *shape; /* In a signature, -1 is a size that each run may choose. */
  const void *data;     /* Row-major, and aligned for the type. NULL in a signature. */
  size_t bytes;
  float scale; /* real = scale * (stored - zero_point), or 0 if it is not quantized. Not read from inputs. */
  int64_t zero_point;
} xconv_tensor;

typedef struct xconv_signature {
  const char *key;
  const xconv_tensor *inputs;
  size_t input_count;
  const xconv_tensor *outputs;
  size_t output_count;
} xconv_signature;

/* Any number of threads may share a model. */
typedef struct xconv_model xconv_model;
/* One thread at a time may use an interpreter. It keeps its model alive. */
typedef struct xconv_interpreter xconv_interpreter;

const char *xconv_version(void);

/* Why this thread's last failed call failed. The text lasts until its next one. */
const char *xconv_last_error(void);

/* `threads`, which is at least 1, share each inference. */
xconv_status xconv_model_open(const char *path, xconv_rounding rounding, size_t threads, xconv_model **model);

/* Borrows the file's contents, which must stay unchanged until the model and all its interpreters are freed. */
xconv_status xconv_model_from_bytes(const void *data, size_t bytes, xconv_rounding rounding, size_t threads,
                                    xconv_model **model);

/* The signatures last as long as `model`. */
xconv_status xconv_model_signatures(const xconv_model *model, const xconv_signature **signatures, size_t *count);

/* NULL is allowed. */
void xconv_model_free(xconv_model *model);

xconv_status xconv_interpreter_new(const xconv_model *model, xconv_interpreter **interpreter);

/* Runs the signature `key`, or with NULL, serving_default or the only one. Give each input once, in any order.
 *
 * No element is copied. The outputs are in the signature's order, and last until the interpreter's next call. An output
 * may be one of the inputs, so keep those unchanged for as long. To feed an output back, copy it first. */
xconv_status xconv_interpreter_run(xconv_interpreter *interpreter, const char *key, const xconv_tensor *inputs,
                                   size_t input_count, const xconv_tensor **outputs, size_t *output_count);

/* Gives every variable its initial value again. */
xconv_status xconv_interpreter_reset_variables(xconv_interpreter *interpreter);

/* NULL is allowed. */
void xconv_interpreter_free(xconv_interpreter *interpreter);

#ifdef __cplusplus
}
#endif

#endif
