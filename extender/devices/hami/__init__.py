"""HAMi's device plugin: shares of memory and cores, on cards that we choose."""
