//! Why another trainer ran out of memory.
//!
//! Internal to willfit: no stable API.
