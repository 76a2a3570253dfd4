"""The default job on public tables, beside CatBoost and AutoGluon."""
