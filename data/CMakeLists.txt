add_library(shardwright_arrow INTERFACE)
set_property(GLOBAL APPEND PROPERTY shardwright_targets shardwright_arrow)
target_include_directories(shardwright_arrow SYSTEM INTERFACE "$<BUILD_INTERFACE:${SHARDWRIGHT_ARROW_DIR}/include>")

# The wheel's libparquet exports its own copy of libcrypto. Found first, that takes over parts of the system's, and
# whatever uses OpenSSL in the same process crashes, such as Python's hashlib.
find_library(CRYPTO_LIBRARY crypto)
if(CRYPTO_LIBRARY)
  target_link_libraries(shardwright_arrow INTERFACE "-Wl,--push-state,--no-as-needed,${CRYPTO_LIBRARY},--pop-state")
endif()
foreach(library IN LISTS arrow_libraries)
  cmake_path(GET library FILENAME name)
  target_link_libraries(shardwright_arrow INTERFACE "$<BUILD_INTERFACE:${library}>"
    "$<INSTALL_INTERFACE:$<INSTALL_PREFIX>/${CMAKE_INSTALL_LIBDIR}/shardwright/${name}>")
endforeach()

shardwright_part(data
  SOURCES
    dataset.cpp dates.cpp datum.cpp feed.cpp holdout.cpp id_stats.cpp metrics.cpp ranking.cpp shuffle.cpp spelling.cpp
    tally.cpp
    formats/byte_stream.cpp formats/files.cpp formats/formats.cpp
    formats/quotes.cpp formats/separators.cpp formats/text_shape.cpp
    formats/sparse_text.cpp formats/text.cpp formats/text_header.cpp
    formats/kept_lists.cpp formats/writer.cpp
    formats/arrays/bounds.cpp formats/arrays/names.cpp formats/arrays/npz.cpp formats/arrays/reader.cpp
    formats/arrays/zip.cpp formats/json/cursor.cpp formats/json/keys.cpp formats/json/lines.cpp formats/json/rows.cpp
    formats/tables/columns.cpp formats/tables/ipc.cpp formats/tables/memory.cpp formats/tables/parquet.cpp
    formats/tables/validate.cpp
    formats/paths/folders.cpp formats/paths/identify.cpp formats/paths/partitions.cpp
    formats/tfrecord/checksum.cpp formats/tfrecord/example.cpp formats/tfrecord/reader.cpp formats/tfrecord/records.cpp
    formats/tfrecord/survey.cpp
    transforms/bag.cpp transforms/encoder.cpp transforms/entries.cpp transforms/learned.cpp transforms/learning.cpp
    transforms/missing_marks.cpp transforms/plain_numbers.cpp transforms/source_record.cpp transforms/use_checks.cpp
  USES arrays
  PRIVATE shardwright_arrow TBB::tbb)
