//! The CPU executor. Internal to willfit: no stable API.
