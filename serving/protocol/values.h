// The elements of a request's tensor, from JSON or from binary data.
#pragma once

#include "data/formats/reader.h"
#include "serving/protocol/request.h"

namespace shardwright::serving {

/// All of them in row-major order, as a column of single values. Texts lie in the body or in `room`. JSON's null is a
/// missing value. Faults are `Refusal`s.
Column read_values(const RequestTensor& tensor, Unescaped& room);

/// `the request: row 3, column "age"`, for the row that has that element.
std::string place_of_element(const RequestTensor& tensor, int64_t element);

}  // namespace shardwright::serving
