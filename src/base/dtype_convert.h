/* Converts arrays between element types. */
#ifndef EMLIO_BASE_DTYPE_CONVERT_H
#define EMLIO_BASE_DTYPE_CONVERT_H

#include "base/dtype.h"
#include "base/error.h"

/* `from` need not be aligned. EMLIO_EDATA if `to` is an integer type or bool, and cannot hold a
 * value, or if an integer would become infinite. Floats are rounded. Neither type is bfloat16. */
emlio_status emlio_convert(const void *from, emlio_dtype from_type, void *to, emlio_dtype to_type,
                           size_t count, emlio_error *err);

/* The same for a type that the user did not choose, so that an integer may not be rounded. */
emlio_status emlio_convert_exactly(const void *from, emlio_dtype from_type, void *to,
                                   emlio_dtype to_type, size_t count, emlio_error *err);

/* The bits of an IEEE binary16, rounded to even. C11 has no such type. */
uint16_t emlio_to_half(double value);
double emlio_from_half(uint16_t bits);

#endif
