find_package(OpenVINO CONFIG REQUIRED COMPONENTS Runtime)
provisor_add_provider(tinyrt_providers_openvino PROVIDER openvino
  SOURCES network.cpp LINK tinyrt_plugin_api openvino::runtime::c)
