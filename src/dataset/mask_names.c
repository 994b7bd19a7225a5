#include "dataset/mask_names.h"

#include <strings.h>

#include "base/text.h"
#include "dataset/splits.h"
#include "format/name_words.h"

enum {
    FILES_COMPARED = 48,
    FOLDERS_COMPARED = 8,
    /* Among more folders than this, one named "mask" is a class, unless another is "images". */
    FEW_FOLDERS = 4
};

/* clang-format off */
const char *const emlio_mask_suffixes[] = {
    "_gtFine_labelIds", "_gtFine_labelTrainIds", "_gtCoarse_labelIds", "_gtCoarse_labelTrainIds",
    "_mask", "-mask", ".mask", "_masks", "_seg", "-seg", ".seg", "_segmentation", "_Segmentation",
    "_gt", "_GT", "_label", "_labels", "_train_id", "_anno", "_L", NULL};
/* clang-format on */

size_t emlio_mask_names_cut(emlio_span stem, const char *suffix)
{
    size_t length = strlen(suffix), rest = stem.size - length;
    return stem.size > length && memcmp(stem.data + rest, suffix, length) == 0 ? rest : 0;
}

size_t emlio_mask_names_base(const char *image)
{
    static const char *const endings[] = {"_leftImg8bit", "_image", "_img", "_sat", "_rgb"};
    emlio_span stem = emlio_stem_of(image);
    size_t base = 0;
    for (size_t i = 0; i < EMLIO_COUNT(endings) && base == 0; i++)
        base = emlio_mask_names_cut(stem, endings[i]);
    return base > 0 ? base : stem.size;
}

/* The length of what stands before a mask's suffix, or 0. */
static size_t before_suffix(const char *path)
{
    emlio_span stem = emlio_stem_of(path);
    size_t base = 0;
    for (const char *const *suffix = emlio_mask_suffixes; *suffix && base == 0; suffix++)
        if (strlen(*suffix) > 2) /* the shortest also tells a left eye from a right one */
            base = emlio_mask_names_cut(stem, *suffix);
    return base;
}

static bool has_image(const emlio_tree_entry *files, size_t count, const char *mask, size_t base)
{
    for (size_t i = 0; i < count; i++)
        if (files[i].medium == EMLIO_MEDIUM_IMAGE && files[i].path != mask &&
            strncmp(files[i].path, mask, base) == 0 && emlio_mask_names_base(files[i].path) == base)
            return true;
    return false;
}

const char *emlio_mask_names_find(const emlio_tree_entry *files, size_t count)
{
    count = EMLIO_MIN(count, FILES_COMPARED);
    const char *suffixed = NULL, *twin = NULL;
    size_t images = 0, suffixes = 0, twins = 0;
    for (size_t i = 0; i < count; i++) {
        const char *path = files[i].path;
        if (files[i].medium != EMLIO_MEDIUM_IMAGE)
            continue;
        images++;
        size_t base = before_suffix(path);
        if (base > 0 && has_image(files, count, path, base)) {
            suffixed = suffixes++ == 0 ? path : suffixed;
        } else if (files[i].folder_length == 0 && emlio_filename_is_png(path) &&
                   has_image(files, count, path, emlio_filename_stem(path))) {
            twin = twins++ == 0 ? path : twin;
        }
    }
    /* ADE20K has two more pictures for each image. */
    if (5 * suffixes >= images && suffixed)
        return suffixed;
    return twins > 1 && 2 * twins + 2 >= images ? twin : NULL;
}

static bool names_masks(emlio_span name)
{
    static const char *const words[] = {
        "mask",  "masks",  "seg",     "segs",        "segmentation", "segmentations", "gt",
        "truth", "label",  "labels",  "groundtruth", "annotation",   "annotations",   "annot",
        "ann",   "trimap", "trimaps", "matte",       "mattes",       "semantic",      NULL};
    return emlio_words_have_any(name, words);
}

static bool names_images(emlio_span name)
{
    static const char *const words[] = {"image", "images", "img",    "imgs",       "rgb",
                                        "input", "inputs", "frames", "jpegimages", NULL};
    return emlio_words_have_any(name, words);
}

/* Whether one file's stem begins the other's name. Classes often number their files alike, so for a
 * folder that may be the class of people in a mask, the types must differ too. */
static bool look_paired(const char *image, const char *mask, emlio_span masks)
{
    bool may_be_class = emlio_words_have_any(masks, (const char *const[]){"mask", "masks", NULL});
    image = emlio_text_basename(image);
    mask = emlio_text_basename(mask);
    return strncmp(image, mask, emlio_mask_names_base(image)) == 0 &&
           (!may_be_class ||
            strcasecmp(image + emlio_filename_stem(image), mask + emlio_filename_stem(mask)) != 0);
}

/* `masks` is a name within the path `mask`, and `image` is a file that may be a sample. */
static bool is_partner(const emlio_outline *outline, const char *image, const char *mask,
                       emlio_span masks)
{
    size_t parent = (size_t)((const char *)masks.data - mask);
    if (strncmp(image, mask, parent) != 0 || !emlio_filename_is_image(image))
        return false;
    emlio_span rest = emlio_span_of(image + parent), name;
    emlio_path_next(&rest, &name);
    if (rest.size == 0)
        return look_paired(image, mask, masks);
    /* The classes mask and no_mask. */
    if (names_masks(name) || memmem(name.data, name.size, "mask", strlen("mask")))
        return false;
    bool extends = name.size < masks.size && memcmp(name.data, masks.data, name.size) == 0 &&
                   emlio_split_is_named(name);
    if (extends)
        return names_masks((emlio_span){masks.data + name.size, masks.size - name.size});
    return names_masks(masks) && !names_images(masks) &&
           (names_images(name) ||
            (outline->count <= FEW_FOLDERS + 1 && look_paired(image, mask, masks)));
}

static void refuse(const emlio_outline *outline, const char *image, const char *mask)
{
    /* The folders to name are those above what the two paths end with alike. */
    size_t images = (size_t)(emlio_text_basename(image) - image);
    size_t masks = (size_t)(emlio_text_basename(mask) - mask);
    for (size_t i = images, m = masks; i > 1 && m > 1 && image[i - 1] == mask[m - 1]; i--, m--) {
        if (image[i - 2] == '/' && mask[m - 2] == '/') {
            images = i - 1;
            masks = m - 1;
        }
    }
    if (image == mask)
        images = masks = 0;
    const char *root = outline->path;
    int length = (int)emlio_text_path_length(root);
    emlio_refuse_guess(
        outline->findings,
        "%s holds masks, such as %s, which would be taken for samples: pair them with their images "
        "as in %.*s/%.*s#masks=%.*s/%.*s, or if they are samples add #format=%s",
        root, mask, length, root, (int)(images - (images > 0)), image, length, root,
        (int)(masks - (masks > 0)), mask, outline->count > 1 ? "folder" : "files");
}

static const char *find_partner(const emlio_outline *outline, const char *mask, emlio_span masks)
{
    for (const emlio_branch *b = outline->branches; b < outline->branches + outline->count; b++)
        for (size_t i = 0; i < b->firsts.count; i++)
            if (is_partner(outline, b->firsts.items[i], mask, masks))
                return b->firsts.items[i];
    return NULL;
}

/* The first of the folders in the path that is named as those of masks are. Or an empty span. */
static emlio_span find_folder_of_masks(const char *path)
{
    static const char annot[] = "annot"; /* CamVid's trainannot */
    emlio_span rest = emlio_span_of(path), name;
    while (emlio_path_next(&rest, &name) && rest.size > 0)
        if (names_masks(name) || memmem(name.data, name.size, annot, strlen(annot)))
            return name;
    return (emlio_span){0};
}

void emlio_mask_names_check(const emlio_outline *outline)
{
    size_t compared = 0;
    for (const emlio_branch *b = outline->branches; b < outline->branches + outline->count; b++) {
        if (b->mask) {
            refuse(outline, b->mask, b->mask);
            return;
        }
        for (size_t i = 0; i < b->firsts.count && compared < FOLDERS_COMPARED; i++) {
            const char *mask = b->firsts.items[i];
            emlio_span masks = find_folder_of_masks(mask);
            if (masks.size == 0 || !emlio_filename_is_image(mask))
                continue;
            compared++;
            const char *image = find_partner(outline, mask, masks);
            if (image) {
                refuse(outline, image, mask);
                return;
            }
        }
    }
}
