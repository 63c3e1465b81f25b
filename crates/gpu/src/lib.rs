//! The wgpu executor. Internal to willfit: no stable API.
