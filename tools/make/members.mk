PACKAGES += libcares
