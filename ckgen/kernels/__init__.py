"""What a kernel declares, its instances, and their launches and costs."""
