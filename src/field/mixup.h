/* MixUp and CutMix. A field of the kind "mixup" mixes the images and labels of each slot with those
 * of its partner, the slot as far from the batch's other end. Its own column says what was drawn.
 */
#ifndef EMLIO_FIELD_MIXUP_H
#define EMLIO_FIELD_MIXUP_H

#include "field/field.h"

/* Once all fields are bound: checks that they can be mixed, and makes the labels one-hot. */
emlio_status emlio_mixup_bind_others(emlio_bound_field *mixup, emlio_error *err);

/* One batch's draws, and how far it has come. */
typedef struct emlio_mixup_batch emlio_mixup_batch;

/* `key` is from emlio_draw_batch_key. The result is for free(), or NULL. */
emlio_mixup_batch *emlio_mixup_batch_new(const emlio_bound_field *mixup, uint64_t key, size_t size);

/* Call it once for each slot, when that is filled for good. Several threads may do so at once: the
 * one that completes a pair mixes it. */
void emlio_mixup_slot_filled(emlio_mixup_batch *mixup, emlio_batch *batch, size_t slot);

#endif
