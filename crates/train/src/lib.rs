//! Fine-tune transformers on any GPU, inside a memory plan.
