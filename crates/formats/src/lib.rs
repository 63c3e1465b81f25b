//! Safetensors, PEFT adapters and the model hub. Internal to willfit: no stable API.
