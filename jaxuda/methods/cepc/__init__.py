"""CEPC (Karisani 2022): coordinated encoders and paired classifiers, for several sources."""
