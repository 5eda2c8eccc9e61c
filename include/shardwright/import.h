// Models and plans of other systems, in our formats. Failures are `shardwright::Error`s.
#pragma once
