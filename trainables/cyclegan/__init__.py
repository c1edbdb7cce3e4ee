"""Unpaired image-to-image translation (Zhu, Park, Isola and Efros, ICCV 2017)."""
