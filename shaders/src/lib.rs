//! The WGSL kernels. Internal to willfit: no stable API.
