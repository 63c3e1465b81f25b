//! Model configs and their forward graphs. Internal to willfit: no stable API.
