#include "listing/signature.h"

#include "cell/cell.h"

#define UNPACK "; unpack it, and name the tables that it holds"
#define DECOMPRESS "; decompress it first, since only gzip and zstd are read directly"
#define EXPORT "; save the table as CSV"
#define NAME_IT "; name it by itself, and decompress it first if gzip or zstd wraps it"

#define COMPRESSED(method) "compressed with " method DECOMPRESS
#define XLSX "an Excel workbook (xlsx, a zip archive)" EXPORT

#define TEXT_SAMPLE_BYTES ((size_t)512)
#define MAGIC(literal) .magic = {literal, sizeof(literal) - 1}

typedef struct {
    const char *is; /* What the message says that the file is, and what to do about it. */
    span magic;     /* The bytes that stand at `offset`. */
    size_t offset;
    lake_format columnar;  /* How the Arrow module reads it, if it does. */
    const char *holds;     /* If not NULL, this text must also occur. */
    const char *extension; /* If not NULL, the file's name must end so. */
} signature;

/* The first that matches names the file. */
static const signature SIGNATURES[] = {
    {.is = XLSX, MAGIC("PK\x03\x04"), .holds = "xl/work"},
    {.is = XLSX, MAGIC("PK\x03\x04"), .extension = ".xlsx"},
    {.is = "an OpenDocument spreadsheet (ods, a zip archive)" EXPORT,
     MAGIC("PK\x03\x04"),
     .holds = "opendocument.spreadsheet"},
    {.is = "a zip archive" UNPACK, MAGIC("PK\x03\x04")},
    {.is = "a zip archive" UNPACK, MAGIC("PK\x05\x06")},
    {.is = "a zip archive" UNPACK, MAGIC("PK\x07\x08")},
    {.is = "a tar archive" UNPACK, MAGIC("ustar\0"), .offset = 257},
    {.is = "a tar archive" UNPACK, MAGIC("ustar  \0"), .offset = 257},
    {.is = "a 7z archive" UNPACK, MAGIC("7z\xbc\xaf\x27\x1c")},
    {.is = "a RAR archive" UNPACK, MAGIC("Rar!\x1a\x07")},
    {.is = COMPRESSED("bzip2"), MAGIC("BZh")},
    {.is = COMPRESSED("xz"), MAGIC("\xfd\x37zXZ\0")},
    {.is = COMPRESSED("lzma"), MAGIC("\x5d\0\0")},
    {.is = COMPRESSED("lzip"), MAGIC("LZIP\x01")},
    {.is = COMPRESSED("lzop"), MAGIC("\x89LZO\0")},
    {.is = COMPRESSED("lz4"), MAGIC("\x04\x22\x4d\x18")},
    {.is = COMPRESSED("lz4"), MAGIC("\x02\x21\x4c\x18")},
    {.is = COMPRESSED("snappy"), MAGIC("\xff\x06\0\0sNaPpY")},
    {.is = COMPRESSED("snappy"), MAGIC("\x82SNAPPY\0")},
    {.is = COMPRESSED("Unix compress (.Z)"), MAGIC("\x1f\x9d")},
    {.is = "compressed twice, the first time with gzip" DECOMPRESS, MAGIC("\x1f\x8b")},
    {.is = "compressed twice, the first time with zstd" DECOMPRESS, MAGIC("\x28\xb5\x2f\xfd")},
    {.is = "an old Excel workbook (xls) or another Office file" EXPORT,
     MAGIC("\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1")},
    {.is = "an SQLite database" EXPORT, MAGIC("SQLite format 3\0")},
    {.is = "Parquet" NAME_IT, MAGIC("PAR1\x15"), .columnar = LAKE_PARQUET},
    {.is = "Parquet" NAME_IT, MAGIC("PAR1"), .extension = ".parquet", .columnar = LAKE_PARQUET},
    {.is = "encrypted Parquet; decrypt it first", MAGIC("PARE"), .extension = ".parquet"},
    {.is = "ORC" NAME_IT, MAGIC("ORC"), .columnar = LAKE_ORC},
    {.is = "Arrow IPC (Feather)" NAME_IT, MAGIC("ARROW1\0\0"), .columnar = LAKE_ARROW_FILE},
    {.is = "an Arrow IPC stream" NAME_IT, MAGIC("\xff\xff\xff\xff"), .columnar = LAKE_ARROW_STREAM},
    {.is = "Feather of version 1; save it as version 2", MAGIC("FEA1"), .extension = ".feather"},
    {.is = "Avro" EXPORT, MAGIC("Obj\x01")},
    {.is = "HDF5" EXPORT, MAGIC("\x89HDF\r\n")},
    {.is = "a NumPy array" EXPORT, MAGIC("\x93NUMPY")},
    /* These formats, Hadoop's among them, begin with no fixed bytes. */
    {.is = COMPRESSED("snappy"), .extension = ".snappy"},
    {.is = COMPRESSED("lz4"), .extension = ".lz4"},
    {.is = COMPRESSED("deflate"), .extension = ".deflate"},
    {.is = COMPRESSED("brotli"), .extension = ".br"},
    {.is = "a tar archive" UNPACK, .extension = ".tar"},
    {.is = "a Python pickle" EXPORT, MAGIC("\x80"), .extension = ".pkl"},
};

bool signature_is_gzip(span start)
{
    return cell_starts_with(start, "\x1f\x8b");
}

bool signature_is_zstd(span start)
{
    /* The second is the skippable frame that pzstd writes first. */
    return cell_starts_with(start, "\x28\xb5\x2f\xfd") ||
           cell_starts_with(start, "\x50\x2a\x4d\x18");
}

bool signature_has_extension(span name, const char *extension)
{
    const size_t size = strlen(extension);
    return name.size > size && span_is((span){name.data + name.size - size, size}, extension);
}

static bool matches(const signature *format, const char *name, span start)
{
    return start.size >= format->offset + format->magic.size &&
           (format->magic.size == 0 ||
            memcmp(start.data + format->offset, format->magic.data, format->magic.size) == 0) &&
           (format->extension == NULL ||
            signature_has_extension(span_of(name), format->extension)) &&
           (format->holds == NULL ||
            memmem(start.data, start.size, format->holds, strlen(format->holds)) != NULL);
}

/* A short magic or an extension proves nothing by itself: a column may be named ORCID. */
static bool is_proof(const signature *format, span start)
{
    const size_t size = MIN(start.size, TEXT_SAMPLE_BYTES);
    /* The sample may end inside a character, which has at most four bytes. */
    return format->magic.size > 3 || text_valid_prefix((span){start.data, size}) + 4 <= size;
}

static const signature *find_format(const char *name, span start)
{
    for (size_t i = 0; i < COUNT_OF(SIGNATURES); i++) {
        if (matches(&SIGNATURES[i], name, start) && is_proof(&SIGNATURES[i], start)) {
            return &SIGNATURES[i];
        }
    }
    return NULL;
}

lake_format signature_columnar(const char *name, span start)
{
    const signature *format = find_format(name, start);
    return format != NULL ? format->columnar : LAKE_NOT_COLUMNAR;
}

muster_status signature_check(const char *name, span start, muster_error *error)
{
    const signature *format = find_format(name, start);
    return format != NULL ? FAIL(error, MUSTER_INVALID, "%s is %s", name, format->is) : MUSTER_OK;
}
