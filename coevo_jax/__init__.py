"""CoEvoAttack in JAX: measure the robustness of vision-language models."""
