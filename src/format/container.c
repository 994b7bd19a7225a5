#include "format/container.h"

#include "format/members.h"

/* The rows' numbers are stored, so a new one goes at the end. TFRecord is tried first: its length
 * can look like any signature, but has a CRC. */
const emlio_container *emlio_containers[EMLIO_MAX_CONTAINERS + 1] = {
    &emlio_container_tfrecord, //
    &emlio_container_tar,      //
    &emlio_container_folder,   //
    &emlio_container_jsonl,    //
    &emlio_container_tokens,   //
    &emlio_container_files,    //
    &emlio_container_coco,     //
};

/* One class of a tree of class folders. There are many, so few samples of each identify a copy. */
const emlio_container emlio_container_folder = {
    .name = "folder",
    .format = &emlio_format_folder,
    .identity_samples = 2,
    .plan = emlio_members_plan,
};

/* A folder without classes. */
const emlio_container emlio_container_files = {
    .name = "files",
    .format = &emlio_format_files,
    .identity_samples = 8,
    .plan = emlio_members_plan,
};

unsigned emlio_container_number(const emlio_container *container)
{
    unsigned number = 0;
    while (emlio_containers[number] != container)
        number++;
    return number;
}
