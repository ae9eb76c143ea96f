"""Learning from tags: class maps, WSDDN, OICR, OPG and pseudo boxes."""
